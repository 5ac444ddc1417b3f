<annotation>
  <filename>000041.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>57</xmin><ymin>23</ymin><xmax>97</xmax><ymax>62</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>1</difficult>
    <bndbox><xmin>115</xmin><ymin>98</ymin><xmax>124</xmax><ymax>107</ymax></bndbox>
  </object>
</annotation>
