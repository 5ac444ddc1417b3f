"""Synthetic ground truth on images of varied sizes, and detectors of configurable quality."""

import numpy as np

import detection_eval as de


def create_ground_truth(rng, images=60, classes=4):
    sizes = rng.integers(300, 900, (images, 2))
    image = np.repeat(np.arange(images), rng.integers(1, 6, images))
    corner = rng.uniform(0, 0.6, (len(image), 2))
    boxes = np.hstack([corner, corner + rng.uniform(0.08, 0.4, corner.shape)])
    class_weights = 1 / np.arange(1, classes + 1)
    return de.GroundTruth.from_arrays(
        image,
        rng.choice(classes, len(image), p=class_weights / class_weights.sum()),
        boxes * np.tile(sizes[image], 2),
        image_sizes=dict(enumerate(sizes.tolist())),
    )


def create_detection_columns(
    rng, ground_truth, *, recall=0.85, jitter=0.05, mislabel=0.05, clutter=0.7
):
    """Return the keywords of `Detections.from_arrays`. `clutter` is the FP count per object."""
    detected_rows = np.flatnonzero(rng.random(len(ground_truth)) < recall)
    rows = np.concatenate(
        [detected_rows, rng.integers(0, len(ground_truth), int(clutter * len(ground_truth)))]
    )
    is_detected = np.arange(len(rows)) < len(detected_rows)
    boxes = ground_truth.boxes[rows]
    box_sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = boxes + box_sizes * np.clip(rng.normal(0, jitter, boxes.shape), -0.45, 0.45)
    random_labels = rng.integers(0, len(ground_truth.classes), len(rows))
    labels = np.where(rng.random(len(rows)) < mislabel, random_labels, ground_truth.label[rows])
    images = np.where(
        is_detected, ground_truth.image[rows], rng.integers(0, len(ground_truth.images), len(rows))
    )
    return {
        "images": np.array(ground_truth.images.ids)[images],
        "labels": np.array(ground_truth.classes.ids)[labels],
        "boxes": boxes,
        "scores": 1 / (1 + np.exp(-rng.normal(2.0 * is_detected - 1, 1))),
    }


def create_detections(rng, ground_truth, **quality):
    return de.Detections.from_arrays(**create_detection_columns(rng, ground_truth, **quality))
