<annotation>
  <filename>000082.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>100</xmin><ymin>79</ymin><xmax>129</xmax><ymax>105</ymax></bndbox>
  </object>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>70</xmin><ymin>31</ymin><xmax>97</xmax><ymax>57</ymax></bndbox>
  </object>
</annotation>
