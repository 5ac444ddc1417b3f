<annotation>
  <filename>000048.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>10</xmin><ymin>44</ymin><xmax>35</xmax><ymax>67</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>7</xmin><ymin>5</ymin><xmax>48</xmax><ymax>41</ymax></bndbox>
  </object>
</annotation>
