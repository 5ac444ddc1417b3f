<annotation>
  <filename>000091.jpg</filename>
  <source><database>synthetic shapes</database></source>
  <size><width>160</width><height>120</height><depth>3</depth></size>
  <object>
    <name>circle</name>
    <difficult>0</difficult>
    <bndbox><xmin>52</xmin><ymin>48</ymin><xmax>89</xmax><ymax>86</ymax></bndbox>
  </object>
  <object>
    <name>square</name>
    <difficult>0</difficult>
    <bndbox><xmin>25</xmin><ymin>20</ymin><xmax>49</xmax><ymax>45</ymax></bndbox>
  </object>
</annotation>
