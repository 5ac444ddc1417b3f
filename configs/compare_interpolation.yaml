# Two detectors under each interpolation scheme. Paths are relative to this file.
ground_truth: ../datasets/shapes
detections:
  careful: ../datasets/shapes/results/careful
  eager: ../datasets/shapes/results/eager
protocols:
  voc: voc2012
  strict: {base: voc2012, iou: 0.75}
schemes: [approximated, 11-point, all-point]
