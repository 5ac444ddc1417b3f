<annotation>
  <filename>000037.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>67</xmin><ymin>86</ymin><xmax>95</xmax><ymax>114</ymax></bndbox>
  </object>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>48</xmin><ymin>44</ymin><xmax>87</xmax><ymax>80</ymax></bndbox>
  </object>
</annotation>
