<annotation>
  <filename>000085.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>35</xmin><ymin>39</ymin><xmax>56</xmax><ymax>58</ymax></bndbox>
  </object>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>118</xmin><ymin>65</ymin><xmax>142</xmax><ymax>92</ymax></bndbox>
  </object>
</annotation>
