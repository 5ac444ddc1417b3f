"""Seeded datasets of polygons, masks and keypoints, derived from `create_dataset`'s boxes."""

import warnings

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from .synthetic import create_dataset

WIDTH, HEIGHT = 200, 170


def create_polygon(rng, box, points=9):
    """Create a ring around the center of `box`, as x, y, x, y, ..."""
    x, y, width, height = box
    angles = (np.arange(points) + rng.uniform(-0.3, 0.3, points)) * 2 * np.pi / points
    radii = rng.uniform(0.45, 0.55, points)
    ring = [x + width * (0.5 + radii * np.cos(angles)), y + height * (0.5 + radii * np.sin(angles))]
    return np.round(ring, 2).T.ravel().tolist()


def decode_rle(rle):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # From pycocotools under NumPy 2
        return coco_mask.decode(rle)


def encode_rings(rings):
    rle = coco_mask.merge(coco_mask.frPyObjects(rings, HEIGHT, WIDTH))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def encode_uncompressed_rle(bitmap):
    pixels = np.concatenate([[0], bitmap.T.ravel()])
    edges = np.flatnonzero(np.diff(pixels))
    return {"size": list(bitmap.shape), "counts": np.diff([0, *edges, bitmap.size]).tolist()}


def create_mask_dataset(seed, *, boxes=False, **options):
    """Create polygon objects, crowds in uncompressed RLE, and results in compressed RLE."""
    rng = np.random.default_rng(seed)
    dataset, results = create_dataset(seed, **options).to_coco()
    for image in dataset["images"]:
        image.update(width=WIDTH, height=HEIGHT)
    for record in dataset["annotations"]:
        rings = [create_polygon(rng, record["bbox"])]
        if rng.random() < 0.3:
            rings.append(create_polygon(rng, np.multiply(record["bbox"], [1.2, 1.2, 0.4, 0.4]), 4))
        crowd = record["iscrowd"] and encode_uncompressed_rle(decode_rle(encode_rings(rings)))
        record["segmentation"] = crowd or rings
    for record in results:
        box = record["bbox"] if boxes else record.pop("bbox")
        record["segmentation"] = encode_rings(
            [create_polygon(rng, box if rng.random() < 0.95 else [0, 0, 0, 0])]
        )
    return dataset, results


def create_keypoint_dataset(seed, *, boxes=False, points=17, **options):
    rng = np.random.default_rng(seed)
    dataset, results = create_dataset(seed, classes=2, **options).to_coco()
    pose = rng.uniform(0, 1, (points, 2))

    def create_keypoints(box, visibility):
        positions = np.add(box[:2], pose * box[2:]) + rng.normal(0, 1, (points, 2))
        return np.column_stack([positions.round(1) * (visibility > 0)[:, None], visibility])

    for record in dataset["annotations"]:
        visibility = rng.choice(3, points) * (rng.random() < 0.8)
        record["keypoints"] = create_keypoints(record["bbox"], visibility).ravel().tolist()
        record["num_keypoints"] = int((visibility > 0).sum())
    for record in results:
        box = record["bbox"] if boxes else record.pop("bbox")
        record["keypoints"] = create_keypoints(box, np.ones(points)).ravel().tolist()
    return dataset, results


GEOMETRIES = ("polygon", "mask", "keypoints")


def create_shape_dataset(geometry, boxes=False):
    if geometry != "polygon":
        create = create_mask_dataset if geometry == "mask" else create_keypoint_dataset
        return create(3, boxes=boxes, detections=30)
    dataset, results = create_mask_dataset(3, boxes=True, crowd=0)
    for record in (*dataset["annotations"], *results):
        record["segmentation"] = [create_polygon(np.random.default_rng(0), record["bbox"])]
    return dataset, results


def approx_metrics(expected):
    return pytest.approx(expected, abs=1e-12)
