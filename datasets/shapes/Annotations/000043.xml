<annotation>
  <filename>000043.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>34</xmin><ymin>2</ymin><xmax>68</xmax><ymax>35</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>75</xmin><ymin>57</ymin><xmax>114</xmax><ymax>97</ymax></bndbox>
  </object>
</annotation>
