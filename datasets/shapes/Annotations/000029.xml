<annotation>
  <filename>000029.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>1</difficult>
    <bndbox><xmin>150</xmin><ymin>25</ymin><xmax>158</xmax><ymax>33</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>78</xmin><ymin>59</ymin><xmax>95</xmax><ymax>73</ymax></bndbox>
  </object>
</annotation>
