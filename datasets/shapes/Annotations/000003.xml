<annotation>
  <filename>000003.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>12</xmin><ymin>35</ymin><xmax>58</xmax><ymax>75</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>80</xmin><ymin>83</ymin><xmax>101</xmax><ymax>101</ymax></bndbox>
  </object>
</annotation>
