"""The rules of docs/protocols.md as plain loops. This oracle shares no code with the engine."""

from collections import Counter

import numpy as np


def compute_overlap(detection_box, object_box, pixel_offset, is_crowd):
    (x1, y1, w1, h1), (x2, y2, w2, h2) = detection_box, object_box
    width = min(x1 + w1, x2 + w2) - max(x1, x2) + pixel_offset
    height = min(y1 + h1, y2 + h2) - max(y1, y2) + pixel_offset
    if width <= 0 or height <= 0:
        return 0.0
    area, object_area = (
        (w1 + pixel_offset) * (h1 + pixel_offset),
        (w2 + pixel_offset) * (h2 + pixel_offset),
    )
    return width * height / (area if is_crowd else area + object_area - width * height)


def reaches_threshold(iou, threshold, protocol):
    """Round the exact quotient, which equals float32 arithmetic if the areas fit in float32."""
    if protocol.single_precision:
        iou, threshold = np.float32(iou), np.float32(threshold)
    return iou > threshold if protocol.strict_iou else iou >= threshold


def compute_average_precision(precision, recall, scheme, grid="multiplied"):
    envelope = [max(precision[k:]) for k in range(len(precision))]
    if scheme in ("approximated", "all-point"):
        heights = precision if scheme == "approximated" else envelope
        return sum(
            p * (r - previous)
            for p, r, previous in zip(heights, recall, [0, *recall], strict=False)
        )
    if isinstance(scheme, str) and scheme.startswith("trapezoid"):
        if not recall:
            return 0.0
        drop = [] if scheme.endswith("ramp") else [recall[-1]]
        xs = np.linspace(0, 1, 101) if grid == "multiplied" else np.arange(101) / 100
        ys = np.interp(xs, [0, *recall, *drop, 1], [1, *envelope, *[0] * len(drop), 0])
        return float(np.sum((ys[1:] + ys[:-1]) / 2 * np.diff(xs)))
    points = scheme
    if isinstance(scheme, str):
        steps = int(scheme.split("-")[0]) - 1
        points = [k * (1 / steps) if grid == "multiplied" else k / steps for k in range(steps)]
        points.append(1)
    reached = [[p for p, r in zip(precision, recall, strict=True) if r >= g] for g in points]
    return sum(max(values, default=0) for values in reached) / len(points)


def _is_in_range(area, area_range, protocol):
    if area_range is None:
        return True
    return area_range[0] <= area and (
        area <= area_range[1] if protocol.range_ends == "closed" else area < area_range[1]
    )


def _compute_box_area(box, protocol):
    return (box[2] + protocol.inclusive_pixels) * (box[3] + protocol.inclusive_pixels)


def _select_detections(dataset, protocol, max_detections):
    """Rank the detections, and drop those that `min_score` or `max_detections` excludes."""
    rows = [
        row
        for row in dataset.detections
        if protocol.min_score is None or row["score"] >= protocol.min_score
    ]
    counts, selected = Counter(), []
    for row in sorted(
        rows, key=lambda row: (-row["score"], row["image"] if protocol.ties == "image" else 0)
    ):
        group = (row["image"], row["label"] if protocol.cap_per == "class" else None)
        counts[group] += 1
        if max_detections is None or counts[group] <= max_detections:
            selected.append(row)
    return selected


def _add_roles(row, protocol, area_range):
    difficult = row["difficult"] or (row["crowd"] and protocol.crowd == "difficult")
    difficult = difficult and protocol.difficult != "count"
    difficult = difficult or (row.get("ignore", False) and protocol.ignore_flag == "ignore")
    region = row["crowd"] and protocol.crowd in ("region", "group")
    area = row["area"] if protocol.size_from == "area" else _compute_box_area(row["box"], protocol)
    is_evaluated = (
        _is_in_range(area, area_range, protocol)
        and not difficult
        and not (region and protocol.crowd == "region")
    )
    reusable = (
        protocol.difficult == "ignore"
        if difficult
        else not is_evaluated and protocol.matcher == "best"
    )
    return {
        **row,
        "is_evaluated": is_evaluated,
        "region": region,
        "reusable": reusable or region,
        "is_matched": False,
    }


def _find_match(detection, objects, protocol, threshold):
    """Return the object that `detection` matches, or None."""
    candidates = []
    for position, row in enumerate(objects):
        iou = compute_overlap(
            detection["box"], row["box"], protocol.inclusive_pixels, row["region"]
        )
        if reaches_threshold(iou, threshold, protocol):
            ordinary = row["is_evaluated"] and not row["region"]
            tie = -position if protocol.iou_ties == "first" else position
            candidates.append(
                ((iou, ordinary and protocol.ignored_objects == "lose-ties", tie), ordinary, row)
            )
    candidates.sort(key=lambda entry: entry[0], reverse=True)
    tiers = [[row for _, _, row in candidates]]
    if protocol.ignored_objects.startswith("if-"):
        tiers = [
            [row for _, ordinary, row in candidates if ordinary == first] for first in (True, False)
        ]
        if protocol.ignored_objects == "if-no-overlap" and tiers[0]:
            tiers.pop()
    for tier in tiers:
        for row in tier[:1] if protocol.matcher == "best" else tier:
            if row["reusable"] or not row["is_matched"]:
                return row
    return None


def _is_in_ignore_region(detection, dataset, protocol, threshold):
    for region in dataset.ignore_regions:
        if region["image"] == detection["image"]:
            ratio = compute_overlap(
                detection["box"], region["box"], protocol.inclusive_pixels, True
            )
            if reaches_threshold(ratio, threshold, protocol):
                return True
    return False


def compute_curve(dataset, protocol, label, threshold, area_range=None, max_detections=None):
    """Return the precision and recall lists of one class, and its object count."""
    objects = [
        _add_roles(row, protocol, area_range) for row in dataset.objects if row["label"] == label
    ]
    object_count = sum(row["is_evaluated"] for row in objects)
    outcomes = []
    for detection in _select_detections(dataset, protocol, max_detections):
        if detection["label"] != label:
            continue
        image_objects = [row for row in objects if row["image"] == detection["image"]]
        if match := _find_match(detection, image_objects, protocol, threshold):
            if match["is_evaluated"] and not match["is_matched"]:
                outcomes.append((detection["score"], True))
            match["is_matched"] = True
        elif _is_in_ignore_region(detection, dataset, protocol, threshold):
            continue
        elif _is_in_range(_compute_box_area(detection["box"], protocol), area_range, protocol):
            outcomes.append((detection["score"], False))
    precision, recall, true_positive_count = [], [], 0
    for k, (score, is_true_positive) in enumerate(outcomes, 1):
        true_positive_count += is_true_positive
        if protocol.ties != "grouped" or k == len(outcomes) or outcomes[k][0] != score:
            precision.append(true_positive_count / k)
            recall.append(true_positive_count / object_count if object_count else np.nan)
    return precision, recall, object_count


def compute_scores(dataset, protocol, range_name="all", max_detections=None):
    """Return AP and final recall, each of shape (thresholds, classes), NaN without objects."""
    ranges = {name: area_range for name, *area_range in protocol.size_ranges}
    max_detections = max_detections or max(protocol.max_detections, default=None)
    ap, final_recall = np.full((2, len(protocol.iou), len(dataset.labels)), np.nan)
    for t, threshold in enumerate(protocol.iou):
        for k, label in enumerate(dataset.labels):
            precision, recall, object_count = compute_curve(
                dataset, protocol, label, threshold, ranges.get(range_name), max_detections
            )
            if object_count:
                ap[t, k] = compute_average_precision(
                    precision, recall, protocol.scheme, protocol.grid
                )
                final_recall[t, k] = recall[-1] if recall else 0
    return ap, final_recall
