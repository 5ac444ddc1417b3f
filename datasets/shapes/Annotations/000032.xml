<annotation>
  <filename>000032.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>11</xmin><ymin>22</ymin><xmax>48</xmax><ymax>62</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>86</xmin><ymin>49</ymin><xmax>132</xmax><ymax>88</ymax></bndbox>
  </object>
</annotation>
