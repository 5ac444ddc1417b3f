<annotation>
  <filename>000007.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>124</xmin><ymin>80</ymin><xmax>153</xmax><ymax>108</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>45</xmin><ymin>11</ymin><xmax>92</xmax><ymax>64</ymax></bndbox>
  </object>
</annotation>
