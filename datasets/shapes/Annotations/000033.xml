<annotation>
  <filename>000033.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>53</xmin><ymin>32</ymin><xmax>100</xmax><ymax>72</ymax></bndbox>
  </object>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>119</xmin><ymin>9</ymin><xmax>138</xmax><ymax>27</ymax></bndbox>
  </object>
</annotation>
