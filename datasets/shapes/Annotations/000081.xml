<annotation>
  <filename>000081.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>112</xmin><ymin>39</ymin><xmax>159</xmax><ymax>91</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>1</difficult>
    <bndbox><xmin>114</xmin><ymin>93</ymin><xmax>122</xmax><ymax>100</ymax></bndbox>
  </object>
</annotation>
