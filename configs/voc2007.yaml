# VOC2007 as papers report it (11-point), with each class's AP. For your own data, point
# `ground_truth` at the directory that holds Annotations/ and ImageSets/, and `detections` at
# the directory of comp4_det_test_<class>.txt files.
ground_truth: ../datasets/shapes
split: test
detections: ../datasets/shapes/results/careful
protocols: voc2007
schemes: [11-point, all-point]
per_class: true
