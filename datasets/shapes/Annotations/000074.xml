<annotation>
  <filename>000074.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>1</difficult>
    <bndbox><xmin>76</xmin><ymin>7</ymin><xmax>83</xmax><ymax>15</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>97</xmin><ymin>32</ymin><xmax>122</xmax><ymax>56</ymax></bndbox>
  </object>
</annotation>
