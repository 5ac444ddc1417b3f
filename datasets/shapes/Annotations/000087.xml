<annotation>
  <filename>000087.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>8</xmin><ymin>76</ymin><xmax>25</xmax><ymax>93</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>56</xmin><ymin>71</ymin><xmax>93</xmax><ymax>108</ymax></bndbox>
  </object>
</annotation>
