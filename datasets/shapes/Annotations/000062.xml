<annotation>
  <filename>000062.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>18</xmin><ymin>33</ymin><xmax>67</xmax><ymax>84</ymax></bndbox>
  </object>
</annotation>
