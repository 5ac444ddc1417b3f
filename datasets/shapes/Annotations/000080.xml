<annotation>
  <filename>000080.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>112</xmin><ymin>60</ymin><xmax>135</xmax><ymax>85</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>13</xmin><ymin>20</ymin><xmax>57</xmax><ymax>60</ymax></bndbox>
  </object>
</annotation>
