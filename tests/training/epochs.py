"""Convert synthetic datasets to the batches of a training loop."""

import numpy as np

import detection_eval as de

PRED_KEYS = {"boxes": "box", "scores": "score", "labels": "label"}
TARGET_KEYS = {
    "boxes": "box",
    "labels": "label",
    "iscrowd": "crowd",
    "difficult": "difficult",
    "area": "area",
}


def create_samples(dataset, convert=np.array, *, ids=True):
    """Return a (pred, target) pair for each image."""

    def create_entry(rows, keys, image):
        image_rows = [row for row in rows if row["image"] == image]
        return {key: convert([row[field] for row in image_rows]) for key, field in keys.items()}

    return [
        (
            create_entry(dataset.detections, PRED_KEYS, image),
            create_entry(dataset.objects, TARGET_KEYS, image)
            | ({"image_id": image} if ids else {}),
        )
        for image in dataset.images
    ]


def create_evaluator(samples, protocol="coco", batch_size=3, **options):
    evaluator = de.Evaluator(protocol, **{"box_format": "xywh"} | options)
    for start in range(0, len(samples), batch_size):
        evaluator.update(*zip(*samples[start : start + batch_size], strict=True))
    return evaluator


def evaluate_directly(dataset, protocol="coco", **changes):
    return de.evaluate(
        dataset.to_ground_truth(), dataset.to_detections(), protocol, **{"ties": "image"} | changes
    )


def summarize_result(result):
    """Return the result's dict, with the outcome and the matched box of each detection."""
    ground_truth, detections, _ = result.evidence
    outcome, partner, _ = result.outcomes()
    outcomes = [
        (
            box,
            score,
            value,
            ground_truth.coordinates[object_row].tolist() if object_row >= 0 else [],
        )
        for box, score, value, object_row in zip(
            detections.coordinates.tolist(),
            detections.score.tolist(),
            outcome.tolist(),
            partner.tolist(),
            strict=True,
        )
    ]
    # The checksum covers the image ids, which some tests omit.
    return result.to_dict() | {"ground_truth_checksum": None, "outcomes": sorted(outcomes)}
