<annotation>
  <filename>000025.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>128</xmin><ymin>71</ymin><xmax>149</xmax><ymax>90</ymax></bndbox>
  </object>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>58</xmin><ymin>55</ymin><xmax>96</xmax><ymax>99</ymax></bndbox>
  </object>
</annotation>
