# mAP at increasing IoU thresholds. The last row is the mean over ten thresholds.
ground_truth: ../datasets/shapes
detections:
  careful: ../datasets/shapes/results/careful
  eager: ../datasets/shapes/results/eager
protocols:
  iou-0.3: {base: voc2012, iou: 0.3}
  iou-0.5: {base: voc2012, iou: 0.5}
  iou-0.7: {base: voc2012, iou: 0.7}
  iou-0.9: {base: voc2012, iou: 0.9}
  mean: {base: voc2012, iou: "0.5:0.95"}
schemes: [all-point]
