<annotation>
  <filename>000060.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>112</xmin><ymin>75</ymin><xmax>147</xmax><ymax>113</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>67</xmin><ymin>42</ymin><xmax>93</xmax><ymax>66</ymax></bndbox>
  </object>
</annotation>
