<annotation>
  <filename>000019.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>12</xmin><ymin>9</ymin><xmax>61</xmax><ymax>64</ymax></bndbox>
  </object>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>109</xmin><ymin>34</ymin><xmax>142</xmax><ymax>70</ymax></bndbox>
  </object>
</annotation>
