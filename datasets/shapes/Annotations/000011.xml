<annotation>
  <filename>000011.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>8</xmin><ymin>9</ymin><xmax>31</xmax><ymax>32</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>26</xmin><ymin>36</ymin><xmax>75</xmax><ymax>87</ymax></bndbox>
  </object>
</annotation>
