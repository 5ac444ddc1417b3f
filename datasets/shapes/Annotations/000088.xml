<annotation>
  <filename>000088.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>triangle</name>
    <difficult>0</difficult>
    <bndbox><xmin>9</xmin><ymin>26</ymin><xmax>41</xmax><ymax>62</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>127</xmin><ymin>45</ymin><xmax>152</xmax><ymax>70</ymax></bndbox>
  </object>
</annotation>
