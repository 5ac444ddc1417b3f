"""Seeded random datasets with frequent ties, duplicates and areas on size range limits."""

import random
from dataclasses import dataclass, field, replace

import numpy as np

import detection_eval as de
from detection_eval.data.ignore_regions import IgnoreRegions


@dataclass
class SyntheticDataset:
    """Plain records. Boxes are [x, y, width, height] and labels are integers from 1."""

    images: list
    labels: list
    objects: list = field(default_factory=list)
    detections: list = field(default_factory=list)
    ignore_regions: list = field(default_factory=list)

    def to_ground_truth(self):
        columns = [[row[key] for row in self.objects] for key in ("image", "label", "box")]
        flags = {key: [row[key] for row in self.objects] for key in ("difficult", "crowd", "area")}
        ground_truth = de.GroundTruth.from_arrays(
            *columns, box_format="xywh", image_ids=self.images, names=self.names(), **flags
        )
        if any("ignore" in row for row in self.objects):
            ground_truth = replace(
                ground_truth, ignore=np.array([row["ignore"] for row in self.objects])
            )
        if self.ignore_regions:
            image = [ground_truth.images.ids.index(row["image"]) for row in self.ignore_regions]
            boxes = np.array([row["box"] for row in self.ignore_regions], float)
            boxes[:, 2:] += boxes[:, :2]
            ground_truth = replace(
                ground_truth, ignore_regions=IgnoreRegions(np.array(image), boxes)
            )
        return ground_truth

    def to_detections(self):
        columns = [
            [row[key] for row in self.detections] for key in ("image", "label", "box", "score")
        ]
        return de.Detections.from_arrays(*columns, box_format="xywh", names=self.names())

    def names(self):
        return {label: f"class{label}" for label in self.labels}

    def to_coco(self):
        """Return the COCO dataset and the results list."""
        coco_dataset = {
            "info": {},
            "images": [
                {"id": i, "file_name": f"{i}.jpg", "width": 400, "height": 400} for i in self.images
            ],
            "categories": [{"id": label, "name": name} for label, name in self.names().items()],
            "annotations": [
                {
                    "id": number,
                    **_to_coco_fields(row),
                    "area": row["area"],
                    "iscrowd": int(row["crowd"]),
                }
                for number, row in enumerate(self.objects, 1)
            ],
        }
        return coco_dataset, [
            {**_to_coco_fields(row), "score": row["score"]} for row in self.detections
        ]


def _to_coco_fields(row):
    return {"image_id": row["image"], "category_id": row["label"], "bbox": list(row["box"])}


def add_ignore_annotations(dataset, seed):
    """Add ignore regions on the grid of `create_dataset`, and `ignore` flags."""
    rng = random.Random(seed)
    for image in rng.choices(dataset.images, k=2 * len(dataset.images)):
        box = [8 * rng.randrange(8) for _ in "xy"] + rng.choices([24, 48, 96], k=2)
        dataset.ignore_regions.append({"image": image, "box": box})
    for row in dataset.objects:
        row["ignore"] = rng.random() < 0.2
    return dataset


def create_dataset(
    seed, *, images=6, classes=3, objects=8, detections=14, difficult=0.15, crowd=0.1, ties=True
):
    """Create a dataset with at most `objects` objects and `detections` detections per image.

    With `ties`, boxes lie on a coarse grid and scores repeat, so equal overlaps, overlaps on a
    threshold, areas on a range limit and equal scores are all common. Rows are shuffled.
    """
    rng = random.Random(seed)
    dataset = SyntheticDataset(
        rng.sample(range(1, 30 * images), images), list(range(1, classes + 1))
    )

    def create_random_box():
        if ties:
            return [8 * rng.randrange(1, 7) for _ in "xy"] + rng.choices(
                [16, 32, 32, 40, 96, 96, 112], k=2
            )
        return [rng.uniform(5, 90) for _ in "xy"] + [rng.uniform(12, 130) for _ in "wh"]

    def jitter_box(box):
        shifts = (
            rng.choices([-8, -4, 0, 0, 0, 4, 8], k=4) if ties else [rng.uniform(-5, 5) for _ in box]
        )
        return [max(value + shift, 1) for value, shift in zip(box, shifts, strict=True)]

    for image in dataset.images:
        image_objects = []
        for _ in range(rng.randint(0, objects)):
            neighbor = rng.choice(image_objects) if image_objects and rng.random() < 0.35 else None
            box = jitter_box(neighbor["box"]) if neighbor else create_random_box()
            image_objects.append({
                "image": image,
                "label": neighbor["label"] if neighbor else rng.choice(dataset.labels),
                "box": box,
                "area": box[2] * box[3] * rng.choice([1, 1, 0.5]),
                "difficult": rng.random() < difficult,
                "crowd": rng.random() < crowd,
            })  # fmt: skip
        dataset.objects += image_objects
        for _ in range(rng.randint(0, detections)):
            target = rng.choice(image_objects) if image_objects and rng.random() < 0.8 else None
            keeps_label = target and rng.random() < 0.9
            dataset.detections.append({
                "image": image,
                "label": target["label"] if keeps_label else rng.choice(dataset.labels),
                "box": jitter_box(target["box"]) if target else create_random_box(),
                "score": rng.randint(1, 8) / 8 if ties else rng.random(),
            })  # fmt: skip
    rng.shuffle(dataset.objects)
    rng.shuffle(dataset.detections)
    return dataset
