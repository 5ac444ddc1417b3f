<annotation>
  <filename>000068.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>1</difficult>
    <bndbox><xmin>65</xmin><ymin>73</ymin><xmax>74</xmax><ymax>83</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>1</difficult>
    <bndbox><xmin>27</xmin><ymin>3</ymin><xmax>36</xmax><ymax>13</ymax></bndbox>
  </object>
</annotation>
