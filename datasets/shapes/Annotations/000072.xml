<annotation>
  <filename>000072.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>37</xmin><ymin>25</ymin><xmax>67</xmax><ymax>54</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>54</xmin><ymin>62</ymin><xmax>103</xmax><ymax>108</ymax></bndbox>
  </object>
</annotation>
