<annotation>
  <filename>000084.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>135</xmin><ymin>49</ymin><xmax>156</xmax><ymax>70</ymax></bndbox>
  </object>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>64</xmin><ymin>56</ymin><xmax>106</xmax><ymax>100</ymax></bndbox>
  </object>
</annotation>
