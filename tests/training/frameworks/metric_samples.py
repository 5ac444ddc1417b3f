"""Synthetic images with boxes and masks, in the input format of `MeanAveragePrecision`."""

import numpy as np
import torch

IMAGE_SIZE = 128
LABELS = [10, 2, 7]


def create_samples(seed, image_count=7):
    """Return a (pred, target) pair per image, with tied scores, crowds and some stated areas."""
    random, samples = np.random.default_rng(seed), []
    for index in range(image_count):
        corners = random.integers(4, 20, (4, 2))
        boxes = np.hstack([corners, corners + random.integers(10, 105, (4, 1))])
        labels = random.choice(LABELS, 4)
        target = _create_entry(boxes, labels) | {"iscrowd": torch.tensor(random.random(4) < 0.15)}
        if index % 2:
            target["area"] = torch.tensor(random.choice([0, 500, 5000, 20000], 4))
        rows = random.integers(0, 4, 7)
        pred_labels = np.where(random.random(7) < 0.2, random.choice([*LABELS, 0], 7), labels[rows])
        pred = _create_entry(boxes[rows] + random.integers(-4, 5, (7, 4)), pred_labels)
        samples.append((pred | {"scores": torch.tensor(random.integers(1, 9, 7) / 8)}, target))
    return samples


def _create_entry(boxes, labels):
    masks = torch.zeros(len(boxes), IMAGE_SIZE, IMAGE_SIZE + 8, dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        # The masks differ from the boxes in area and in extent.
        mask[top:bottom, left : right + 4] = torch.ones(bottom - top, right + 4 - left).tril()
    return {"boxes": torch.tensor(boxes).float(), "labels": torch.tensor(labels), "masks": masks}


def update_metric(metric, samples, batch_size=2):
    for start in range(0, len(samples), batch_size):
        metric.update(*zip(*samples[start : start + batch_size], strict=True))
    return metric
