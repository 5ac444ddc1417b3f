<annotation>
  <filename>000063.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>24</xmin><ymin>35</ymin><xmax>64</xmax><ymax>81</ymax></bndbox>
  </object>
</annotation>
