<annotation>
  <filename>000096.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>19</xmin><ymin>3</ymin><xmax>59</xmax><ymax>41</ymax></bndbox>
  </object>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>84</xmin><ymin>30</ymin><xmax>132</xmax><ymax>80</ymax></bndbox>
  </object>
</annotation>
