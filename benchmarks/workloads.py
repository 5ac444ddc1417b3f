"""Seeded synthetic workloads that resemble a detector's output."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import detection_eval as de


@dataclass(frozen=True)
class Boxes:
    image: np.ndarray
    label: np.ndarray
    box: np.ndarray
    """x, y, width, height."""
    value: np.ndarray
    """The crowd flag of an object, or the score of a detection."""

    def take(self, rows: np.ndarray) -> Boxes:
        return Boxes(*(column[rows] for column in vars(self).values()))

    def iterate_records(self) -> zip:
        return zip(*(column.tolist() for column in vars(self).values()), strict=True)


@dataclass(frozen=True)
class Workload:
    image_ids: np.ndarray
    class_count: int
    image_size: int
    objects: Boxes
    detections: Boxes

    def create_tables(self, **options) -> tuple[de.GroundTruth, de.Detections]:
        image, label, box, crowd = vars(self.objects).values()
        sizes = dict.fromkeys(self.image_ids.tolist(), (self.image_size, self.image_size))
        ground_truth = de.GroundTruth.from_arrays(
            image,
            label,
            box,
            box_format="xywh",
            crowd=crowd,
            image_ids=self.image_ids,
            image_sizes=sizes,
            **options,
        )
        return ground_truth, de.Detections.from_arrays(
            *vars(self.detections).values(), box_format="xywh", **options
        )

    def shuffle_rows(self) -> Workload:
        rng = np.random.default_rng(1)
        objects, detections = (
            boxes.take(rng.permutation(len(boxes.image)))
            for boxes in (self.objects, self.detections)
        )
        return replace(self, objects=objects, detections=detections)

    def to_coco(self, *, has_polygons: bool = False) -> tuple[dict, list]:
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        ring = (np.column_stack([np.cos(angles), np.sin(angles)]) + 1) / 2
        annotations = []
        for number, (image, label, box, crowd) in enumerate(self.objects.iterate_records(), 1):
            segmentation = (
                {"segmentation": [(ring * box[2:] + box[:2]).round(2).ravel().tolist()]}
                if has_polygons
                else {}
            )
            keys = {"image_id": image, "category_id": label, "bbox": box, "id": number}
            annotations.append(
                {**segmentation, "area": box[2] * box[3], "iscrowd": int(crowd), **keys}
            )
        size = {"width": self.image_size, "height": self.image_size}
        dataset = {
            "info": {"description": "synthetic"},
            "images": [
                {"id": i, "file_name": f"{i:0>12}.jpg", **size} for i in self.image_ids.tolist()
            ],
            "annotations": annotations,
            "categories": [{"id": k, "name": f"class{k}"} for k in range(1, self.class_count + 1)],
        }
        keys = ("image_id", "category_id", "bbox", "score")
        return dataset, [
            dict(zip(keys, row, strict=True)) for row in self.detections.iterate_records()
        ]

    def write_coco(
        self, directory: Path, *, has_polygons: bool = False, indent: int | None = None
    ) -> tuple[Path, Path]:
        paths = directory / "ground_truth.json", directory / "results.json"
        for path, content in zip(paths, self.to_coco(has_polygons=has_polygons), strict=True):
            path.write_text(json.dumps(content, indent=indent))
        return paths


def create_workload(
    image_count: int,
    class_count: int,
    objects_per_image: float,
    detections_per_image: int,
    *,
    image_size: int = 640,
    max_box_size: float = 400,
    seed: int = 0,
) -> Workload:
    """Create a workload. `objects_per_image` is a mean, and `detections_per_image` is exact.

    Class frequencies are skewed, and most objects of an image have the same class. Each object has
    up to three nearby detections, scored by their accuracy. The rest are low-score false positives.
    """
    rng = np.random.default_rng(seed)
    ids = np.sort(rng.choice(100 * image_count, image_count, replace=False)) + 1
    weights = 1 / np.arange(1, class_count + 1) ** 0.7

    def sample_labels(count: int) -> np.ndarray:
        return rng.choice(class_count, count, p=weights / weights.sum()) + 1

    def sample_boxes(count: int) -> np.ndarray:
        scale = np.exp(rng.uniform(np.log(12), np.log(max_box_size), (count, 1)))
        size = scale * rng.uniform(0.7, 1.3, (count, 2))
        return np.hstack([rng.random((count, 2)) * (image_size - size), size])

    image = np.repeat(np.arange(image_count), rng.poisson(objects_per_image, image_count))
    has_image_label = rng.random(len(image)) < 0.55
    label = np.where(has_image_label, sample_labels(image_count)[image], sample_labels(len(image)))
    boxes, crowd_ratio = sample_boxes(len(image)).round(2), 0.01 if class_count > 1 else 0
    objects = Boxes(ids[image], label, boxes, rng.random(len(image)) < crowd_ratio)

    rows = np.repeat(np.arange(len(image)), rng.choice(4, len(image), p=[0.1, 0.45, 0.3, 0.15]))
    error = rng.normal(size=(len(rows), 4)) * rng.uniform(0.02, 0.16, (len(rows), 1))
    nearby_boxes = boxes[rows] + error * np.tile(boxes[rows, 2:], 2)
    scores = 0.85 - 3 * np.abs(error).mean(axis=1) + rng.normal(0, 0.15, len(rows))
    fp_counts = detections_per_image - np.bincount(image[rows], minlength=image_count)
    fp_images = np.repeat(np.arange(image_count), np.maximum(fp_counts, 0))
    detections = Boxes(
        ids[np.concatenate([image[rows], fp_images])],
        np.concatenate([label[rows], sample_labels(len(fp_images))]),
        np.abs(np.vstack([nearby_boxes, sample_boxes(len(fp_images))])).round(2),
        np.concatenate([np.clip(scores, 0.01, 0.999), rng.beta(1, 7, len(fp_images))]).round(5),
    )
    order = np.lexsort((-detections.value, detections.image))
    return Workload(ids, class_count, image_size, objects, detections.take(order))


def create_coco_workload() -> Workload:
    return create_workload(5_000, 80, 7.3, 100)


def create_crowded_workload() -> Workload:
    return create_workload(3_000, 1, 147, 300, image_size=2400, max_box_size=220)


def create_many_class_workload() -> Workload:
    return create_workload(80_000, 365, 7.3, 30)
