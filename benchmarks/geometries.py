"""Masks, keypoints, LVIS and rotated boxes, from files, against their reference evaluators."""

import json
from functools import partial
from pathlib import Path

import numpy as np

import detection_eval as de

from .baselines import evaluate_files
from .harness import Harness

COPY_COUNT = 50
LVIS_METRICS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("map_rare", "map_common", "map_frequent", "mar_300", "mar_small", "mar_medium", "mar_large"),
)


def write_repeated(directory: Path, dataset: dict, results: list) -> tuple[Path, Path]:
    """Write COPY_COUNT copies of the dataset and results, with new image ids."""

    def repeat_records(records, key):
        return [
            record | {key: record[key] + copy * 10**6}
            for copy in range(COPY_COUNT)
            for record in records
        ]

    images = [i | {"file_name": f"{i['id']}.jpg"} for i in repeat_records(dataset["images"], "id")]
    objects = repeat_records(dataset["annotations"], "image_id")
    objects = [record | {"id": number} for number, record in enumerate(objects, 1)]
    paths = directory / "ground_truth.json", directory / "results.json"
    paths[0].write_text(
        json.dumps({"info": {}} | dataset | {"images": images, "annotations": objects})
    )
    paths[1].write_text(json.dumps(repeat_records(results, "image_id")))
    return paths


def benchmark_coco(harness: Harness, title: str, paths, geometry: str, names) -> None:
    """Compare with the baselines. `names` maps an index of their `stats` to a metric name."""

    def run_evaluate():
        metrics = de.evaluate(*paths, "coco", geometry=geometry).metrics
        return [metrics[name] for name in names.values()]

    def run_baseline(baseline):
        stats = evaluate_files(baseline, *paths, geometry)
        return [stats[index] for index in names]

    for baseline in ("hotcoco", "pycocotools"):
        harness.run_benchmark(
            f"{title}: {baseline}", run_evaluate, {baseline: partial(run_baseline, baseline)}
        )


def benchmark_masks(harness: Harness, title: str, directory: Path) -> None:
    dataset = json.loads((directory / "instances_val2014_100.json").read_text())
    results = json.loads(
        (directory / "results/instances_val2014_fakesegm100_results.json").read_text()
    )
    names = dict(enumerate((*LVIS_METRICS[:6], "mar_1", "mar_10", "mar_100", *LVIS_METRICS[-3:])))
    benchmark_coco(
        harness, title, write_repeated(harness.temporary_directory, dataset, results), "segm", names
    )


def benchmark_keypoints(harness: Harness, title: str, directory: Path) -> None:
    """Benchmark synthetic poses inside real person boxes, with four detections each."""
    rng = np.random.default_rng(0)
    dataset = json.loads((directory / "instances_val2014_100.json").read_text())
    people, results = [a for a in dataset["annotations"] if a["category_id"] == 1], []
    for person in people:
        origin, size = np.reshape(person["bbox"], (2, 2))
        points, visibility = (
            origin + size * rng.random((17, 2)),
            rng.choice(3, 17) * (rng.random() < 0.7),
        )
        annotated = np.column_stack([points * (visibility > 0)[:, None], visibility]).astype(int)
        person.update(
            keypoints=annotated.ravel().tolist(), num_keypoints=int((visibility > 0).sum())
        )
        for deviation in (0.02, 0.05, 0.1, 0.3):
            predicted = np.column_stack(
                [points + size * rng.normal(0, deviation, (17, 2)), np.ones(17)]
            )
            keys = {"image_id": person["image_id"], "category_id": 1, "score": rng.random()}
            results.append(keys | {"keypoints": predicted.round(2).ravel().tolist()})
    dataset |= {"annotations": people, "categories": dataset["categories"][:1]}
    names = dict(enumerate(("map", "map_50", "map_75", "map_medium", "map_large", "mar_20")))
    benchmark_coco(
        harness,
        title,
        write_repeated(harness.temporary_directory, dataset, results),
        "keypoints",
        names,
    )


def benchmark_lvis(harness: Harness, title: str, directory: Path) -> None:
    """Benchmark real annotations, with 100 synthetic detections per image near its objects."""
    from lvis import LVIS, LVISEval, LVISResults

    rng = np.random.default_rng(0)
    dataset, results = json.loads((directory / "lvis_val_100.json").read_text()), []
    for image in dataset["images"]:
        annotations = [a for a in dataset["annotations"] if a["image_id"] == image["id"]]
        for annotation in rng.choice(annotations or dataset["annotations"], 100):
            box = np.abs(
                annotation["bbox"] + np.tile(annotation["bbox"][2:], 2) * rng.normal(0, 0.1, 4)
            )
            label = annotation["category_id"] if rng.random() < 0.3 else int(rng.integers(1, 1231))
            keys = {"image_id": image["id"], "category_id": label, "score": rng.random()}
            results.append(keys | {"bbox": box.round(2).tolist()})
    paths = [*map(str, write_repeated(harness.temporary_directory, dataset, results))]

    def run_lvis():
        vars(np)["float"] = float  # The LVIS API predates NumPy 1.24.
        ground_truth = LVIS(paths[0])
        evaluator = LVISEval(ground_truth, LVISResults(ground_truth, paths[1]), "bbox")
        evaluator.run()
        return [None if value == -1 else value for value in evaluator.results.values()]

    harness.run_benchmark(
        title, lambda: [*map(de.evaluate(*paths).metrics.get, LVIS_METRICS)], {"lvis": run_lvis}
    )


def benchmark_rotated_boxes(harness: Harness, title: str, directory: Path) -> None:
    from dotadevkit.evaluate.task1 import voc_eval

    rng, source = np.random.default_rng(0), directory / "evaluation_example"
    labels, results, image_list = (
        harness.temporary_directory / name for name in ("labels", "results", "list.txt")
    )
    labels.mkdir()
    results.mkdir()
    for path in (source / "row_DOTA_labels").iterdir():
        for copy in range(COPY_COUNT):
            (labels / f"{path.stem}_{copy}.txt").write_text(path.read_text())
    image_list.write_text("\n".join(path.stem for path in labels.iterdir()))
    for path in (source / "result_classname").iterdir():
        rows = [line.split(maxsplit=2) for line in path.read_text().splitlines()]
        # The devkit sorts ties arbitrarily, so noise makes every score unique.
        lines = (
            f"{image}_{copy} {float(score) + rng.random() * 1e-4} {corners}"
            for copy in range(COPY_COUNT)
            for image, score, corners in rows
        )
        (results / path.name).write_text("\n".join(lines))
    names = sorted(path.stem.removeprefix("Task1_") for path in results.iterdir())
    patterns = str(results / "Task1_{:s}.txt"), str(labels / "{:s}.txt"), str(image_list)
    harness.run_benchmark(
        title,
        lambda: [*map(de.evaluate(labels, results).ap.get, names)],
        {"dotadevkit": lambda: [voc_eval(*patterns, n, 0.5, True, "1.0")[2] for n in names]},
    )


def run_suite(harness: Harness) -> None:
    for title, name, benchmark in [
        ("Masks, 5,000 images, 37k detections", "cocoapi-val2014-100", benchmark_masks),
        ("Keypoints, 5,000 images, 51k detections", "cocoapi-val2014-100", benchmark_keypoints),
        ("LVIS boxes, 5,000 images, 500k detections", "lvis-val-100-labels", benchmark_lvis),
        ("Rotated boxes, 200 images, 24k detections", "dota-4-images-obb", benchmark_rotated_boxes),
    ]:
        is_selected = any(
            harness.is_selected(title + end) for end in ("", ": hotcoco", ": pycocotools")
        )
        if is_selected and (directory := harness.prepare_dataset(name)):
            benchmark(harness, title, directory)
