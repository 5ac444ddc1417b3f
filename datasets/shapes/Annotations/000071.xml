<annotation>
  <filename>000071.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>19</xmin><ymin>78</ymin><xmax>68</xmax><ymax>120</ymax></bndbox>
  </object>
</annotation>
