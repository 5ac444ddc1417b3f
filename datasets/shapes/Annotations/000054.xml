<annotation>
  <filename>000054.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>106</xmin><ymin>12</ymin><xmax>133</xmax><ymax>38</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>125</xmin><ymin>86</ymin><xmax>150</xmax><ymax>108</ymax></bndbox>
  </object>
</annotation>
