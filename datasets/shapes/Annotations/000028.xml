<annotation>
  <filename>000028.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>100</xmin><ymin>6</ymin><xmax>146</xmax><ymax>46</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>10</xmin><ymin>83</ymin><xmax>41</xmax><ymax>115</ymax></bndbox>
  </object>
</annotation>
