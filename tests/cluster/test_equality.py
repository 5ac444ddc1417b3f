"""A cluster gives the same bits as one process, which other tests compare with references."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import detection_eval as de
from detection_eval.cluster import evaluate_on_cluster
from detection_eval.cluster.ranking import RangePartitioner
from detection_eval.cluster.tasks import ColumnBatch
from detection_eval.protocol.definition import PRESETS
from tests.support.shapes import create_shape_dataset

from .conftest import TASK_ROWS, record_task_counts
from .tables import create_rows, create_small_dataset, write_parquet, write_stores


@pytest.mark.parametrize(("seed", "preset"), list(enumerate(PRESETS)))
def test_cluster_matches_one_process_for_every_preset(evaluate_and_compare, tmp_path, seed, preset):
    dataset = create_small_dataset(seed)
    ground_truth, rng = dataset.to_ground_truth(), np.random.default_rng(seed)
    verified, partial = (rng.integers((20, 3), size=(n, 2)) for n in (25, 5))
    ground_truth = replace(ground_truth, verified=verified, partial=partial)
    assert (
        evaluate_and_compare(
            *write_stores(tmp_path, ground_truth, dataset.to_detections()), preset
        ).map
        > 0
    )


@pytest.mark.parametrize("ties", ["input", "image", "grouped"])
@pytest.mark.parametrize(
    "overrides",
    [
        {"iou": "0.3,0.6", "max_detections": "1,3", "cap_per": "image", "min_score": 0.2},
        {"class_agnostic": True, "size_ranges": {"small": (0, 1024)}, "scheme": "trapezoid-ramp"},
    ],
    ids=["detection-limits", "class-agnostic"],
)
def test_cluster_matches_one_process_for_every_tie_break(
    evaluate_and_compare, tmp_path, ties, overrides
):
    dataset = create_small_dataset(11)
    evaluate_and_compare(
        *write_stores(tmp_path, dataset.to_ground_truth(), dataset.to_detections()),
        "voc2012",
        ties=ties,
        **overrides,
    )


def test_cluster_supports_thresholds_in_several_bitmask_words(client, tmp_path):
    dataset, overrides = create_small_dataset(12), {"iou": list(np.linspace(0.1, 0.9, 20))}
    paths = write_stores(tmp_path, dataset.to_ground_truth(), dataset.to_detections())
    actual = evaluate_on_cluster(*paths, "coco", overrides, client)
    assert actual.to_dict() == de.evaluate(*paths, "coco", **overrides).to_dict()


@pytest.mark.parametrize("ties", ["input", "image", "grouped"])
def test_one_class_with_one_score_is_split_into_ranges(evaluate_and_compare, tmp_path, ties):
    dataset = create_small_dataset(13, classes=1, images=30)
    detections = replace(dataset.to_detections(), score=np.full(len(dataset.detections), 0.5))
    with record_task_counts() as task_counts:
        evaluate_and_compare(
            *write_stores(tmp_path, dataset.to_ground_truth(), detections), "voc2012", ties=ties
        )
    assert task_counts["Ranking"] == math.ceil(len(detections) / TASK_ROWS) > 4


def test_range_partitioner_splits_equal_scores_evenly():
    tie_break = np.random.default_rng(0).permutation(300)
    records = ColumnBatch(label=np.zeros(300, int), score=np.full(300, 0.5), tie_break=tie_break)
    np.testing.assert_array_equal(RangePartitioner(records, 5)(records), tie_break // 60)


def write_one_row_group(directory, rows):
    return write_parquet(directory / "all.parquet", rows, row_group_size=len(rows))


def write_hive_partitions(directory, rows):
    pq.write_to_dataset(pa.Table.from_pylist(rows), directory, partition_cols=["class"])
    return directory


def write_small_files(directory, rows):
    """Write parts whose types differ, some of them empty."""
    for index, first in enumerate(range(0, len(rows), 3)):
        part = pa.Table.from_pylist(rows[first : first + 3])
        if index % 2:
            part = part.set_column(2, "xmin", part["xmin"].cast(pa.int32()))
        write_parquet(directory / f"part-{index}.parquet", part)
        if index % 9 == 0:
            write_parquet(directory / f"none-{index}.parquet", part[:0])
    return directory


@pytest.mark.parametrize(
    "write_table", [write_one_row_group, write_hive_partitions, write_small_files]
)
def test_result_is_independent_of_file_partitioning(evaluate_and_compare, tmp_path, write_table):
    objects, detections = create_rows(create_small_dataset(14))
    paths = (
        write_table(tmp_path / "ground_truth", objects),
        write_table(tmp_path / "detections", detections),
    )
    assert evaluate_and_compare(*paths, "voc2012").detections == len(detections)


def test_names_are_determined_by_the_whole_table(evaluate_and_compare, tmp_path):
    """Only the last rows show that stems repeat, and that `03.0` is not a class number."""
    objects, detections = create_rows(create_small_dataset(15))
    for row in objects + detections:
        row["image"] = f"a/{row['image']}.jpg"
        row["class"] = row["class"] and f"0{row['class'][-1]}.0"
    for rows in (objects, detections):
        last = next(row for row in rows if row["class"])
        rows.append(last | {"image": objects[0]["image"].replace("a/", "b/"), "class": "dot"})
    result = evaluate_and_compare(
        write_parquet(tmp_path / "t.parquet", objects),
        write_parquet(tmp_path / "d.parquet", detections),
    )
    assert result.classes == ("01.0", "02.0", "03.0", "dot")
    assert result.images == 21


def test_normalized_boxes_use_sizes_from_other_rows(evaluate_and_compare, tmp_path):
    objects, detections = create_rows(create_small_dataset(16))
    for row in objects:
        has_size = row["class"] is None
        row |= {"image_width": 512 if has_size else None, "image_height": 256 if has_size else None}
    for row in detections:
        row |= {key: row[key] / 512 for key in ("xmin", "xmax")}
        row |= {key: row[key] / 256 for key in ("ymin", "ymax")}
    paths = (
        write_parquet(tmp_path / "t.parquet", objects),
        write_parquet(tmp_path / "d.parquet", detections),
    )
    assert evaluate_and_compare(*paths, "voc2012", box_format="rel-xyxy").map > 0.1


def test_ground_truth_may_have_another_format(evaluate_and_compare, tmp_path):
    dataset, results = create_small_dataset(17).to_coco()
    assert (
        evaluate_and_compare(dataset, write_parquet(tmp_path / "d.parquet", results), "voc2007").map
        > 0
    )


@pytest.mark.parametrize("geometry", ["mask", "polygon", "keypoints"])
def test_cluster_scores_stored_shapes(evaluate_and_compare, tmp_path, geometry):
    dataset, results = create_shape_dataset(geometry)
    ground_truth = de.read_ground_truth(dataset, geometry=geometry)
    tables = ground_truth, de.read_detections(results, ground_truth, geometry=geometry)
    assert (
        evaluate_and_compare(
            *write_stores(tmp_path, *tables), "coco", geometry=geometry, iou="0.3,0.5"
        ).map
        > 0
    )


def test_cluster_scores_shapes_in_memory(evaluate_and_compare):
    assert (
        evaluate_and_compare(
            *create_shape_dataset("mask"), "coco", iou=0.3, class_agnostic=True
        ).map
        > 0
    )


@pytest.mark.parametrize("table_index", [0, 1])
def test_cluster_accepts_an_empty_table(evaluate_and_compare, tmp_path, table_index):
    dataset = create_small_dataset(18, images=8)
    tables = [dataset.to_ground_truth(), dataset.to_detections()]
    tables[table_index] = tables[table_index].take([])
    assert (
        evaluate_and_compare(*write_stores(tmp_path, *tables), "voc2012", ties="grouped").map
        == [None, 0][table_index]
    )


def test_warnings_describe_the_whole_table(evaluate_and_compare, tmp_path):
    objects, detections = create_rows(
        create_small_dataset(19, images=90, detections=28, ties=False)
    )
    for row in detections:
        row |= {"xmin": 3 * row["xmin"], "xmax": 3 * row["xmax"]}
    for row in detections[-130::40]:
        row["xmin"], row["xmax"] = row["xmax"], row["xmin"]
    detections[-1]["class"] = "unknown"
    paths = [
        write_parquet(tmp_path / name, rows, row_group_size=60)
        for name, rows in (("t.parquet", objects), ("d.parquet", detections))
    ]
    warnings = " ".join(evaluate_and_compare(*paths, "voc2012").warnings)
    assert "scaled by about" in warnings
    assert "(4 in all)" in warnings
    assert "'unknown'" in warnings


def test_config_selects_the_cluster(client, tmp_path):
    dataset = create_small_dataset(0)
    write_stores(tmp_path, dataset.to_ground_truth(), dataset.to_detections())
    config = (
        "ground_truth: ground_truth\ndetections: detections\n"
        "protocols: [voc2007, coco]\nschemes: [11-point, 40-point]\n"
    )
    (tmp_path / "local.yaml").write_text(config)
    (tmp_path / "cluster.yaml").write_text(f"{config}cluster: {client.scheduler.address}\n")
    expected, actual = (de.run(tmp_path / name) for name in ("local.yaml", "cluster.yaml"))
    assert actual.to_dict() == expected.to_dict()
    assert [row.result.match_data for row in actual.rows] == [None, None]
