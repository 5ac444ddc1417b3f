"""COCO JSON: accepted variations, sliced decoding, box packing and errors."""

import json
import struct

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings

import detection_eval as de
from detection_eval.formats.coco.schema import Box, pack_boxes
from detection_eval.formats.common import json_parser
from tests.support.references import compute_pycocotools_metrics
from tests.support.strategies import DETERMINISTIC, mutate_bytes
from tests.support.synthetic import create_dataset

BOX = [10, 10, 50, 50]


def create_coco(**changes):
    return {
        "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}],
        "annotations": [{"id": 0, "image_id": i, "category_id": 1, "bbox": BOX} for i in (1, 2)],
        **changes,
    }


def create_result(**changes):
    return {"image_id": 1, "category_id": 1, "bbox": BOX, "score": 0.9, **changes}


@pytest.fixture
def evaluate_files(write):
    def evaluate(ground_truth, results, **options):
        contents = {"gt.json": ground_truth, "results.json": results}
        directory = write(
            {n: c if isinstance(c, str | bytes) else json.dumps(c) for n, c in contents.items()}
        )
        return de.evaluate(directory / "gt.json", directory / "results.json", **options)

    return evaluate


@pytest.mark.parametrize(
    "results",
    [
        [create_result()],
        [create_result(image_id="1", category_id="1", score="0.9")],
        [create_result(image_id=1.0, category_id=1.0)],
        [create_result(image_id="a")],
        "\ufeff\r\n " + json.dumps([create_result()], indent="\t") + "\r\n\r\n",
        {
            "images": [{"id": 2, "file_name": "val\\a.JPG"}],
            "categories": [{"id": 3, "name": " Cat"}],
            "annotations": [create_result(image_id=2, category_id=3)],
        },
    ],
)
def test_results_variants_match_one_of_two_objects(evaluate_files, results):
    assert evaluate_files(create_coco(), results).ap == {
        "cat": pytest.approx(51 / 101),
        "dog": None,
    }


@pytest.mark.parametrize("value", [0.0, 1.0, -0.5, 0.1, 1e300, 5e-324, float("inf")])
def test_msgpack_encodes_every_box_as_four_float64(value):
    """`pack_boxes` reads at fixed offsets, so msgspec must never choose a shorter encoding."""
    expected = b"\x94" + (b"\xcb" + struct.pack(">d", value)) * 4
    assert msgspec.msgpack.encode(Box(value, value, value, value)) == expected


# A MessagePack list header has 1 byte up to 15 items, 3 bytes up to 65,535, and then 5 bytes.
@pytest.mark.parametrize("box_count", [0, 1, 15, 16, 65_535, 65_536])
def test_pack_boxes_handles_every_list_header_size(box_count):
    expected = np.random.default_rng(0).normal(size=(box_count, 4))
    boxes = [Box(*row) for row in expected.tolist()]
    np.testing.assert_array_equal(pack_boxes(boxes), expected, strict=True)


@pytest.mark.parametrize(
    "values",
    [
        [1, 0, 300, 2**40],
        ["1", "0", 300.0, "1099511627776"],
        [np.int8(1), np.float16(0), np.float64(300), np.float32(2**40)],
        np.array([1, 0, 300, 2**40]),
    ],
)
def test_pack_boxes_receives_floats_from_any_numeric_input(values):
    """An integer that reached a `Box` would have a shorter encoding and shift the later boxes."""
    boxes = json_parser.convert_records([values, BOX], list[Box], "results")
    assert pack_boxes(boxes).tolist() == [[1, 0, 300, 2**40], BOX]


def test_pack_boxes_receives_floats_from_json_integers():
    boxes = msgspec.json.decode(b"[[1, 0, 300, 7], [1, 2.5, 3, 4]]", type=list[Box], strict=False)
    assert pack_boxes(boxes).tolist() == [[1, 0, 300, 7], [1, 2.5, 3, 4]]


def test_empty_results_score_zero(evaluate_files):
    assert evaluate_files(create_coco(), []).map == 0


def test_names_option_maps_class_indexes(evaluate_files):
    assert evaluate_files(
        create_coco(), [create_result(category_id=0)], names=["cat", "dog"]
    ).map == pytest.approx(51 / 101)


def test_unused_category_with_duplicate_name_gets_id_suffix(evaluate_files):
    ground_truth = create_coco(categories=[{"id": 0, "name": "cat"}, {"id": 1, "name": "cat"}])
    assert evaluate_files(ground_truth, [create_result()]).ap == {
        "cat (id 0)": None,
        "cat": pytest.approx(51 / 101),
    }


def test_loaded_records_may_hold_numpy_values():
    record = create_result(
        image_id=np.int64(1), bbox=np.array(BOX, np.float32), score=np.float16(0.5)
    )
    assert de.evaluate(create_coco(), [record]).map == pytest.approx(51 / 101)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("seed", range(4))
def test_sliced_decoder_ignores_separators_in_strings_and_nested_lists(
    evaluate_files, monkeypatch, seed, indent
):
    monkeypatch.setattr(json_parser, "_SLICE_BYTES", 40 * seed + 1)
    ground_truth, results = create_dataset(seed).to_coco()
    expected = compute_pycocotools_metrics(ground_truth, results)
    for record in (*results[::3], *ground_truth["annotations"][::2]):
        record |= {"note": '}, {"image_id": 1}, {', "parts": [{"a": 1}, {"b": [{}, {}]}]}
    result = evaluate_files(
        json.dumps(ground_truth, indent=indent), json.dumps(results, indent=indent)
    )
    assert result.metrics == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("ground_truth", "results", "expected_message"),
    [
        (
            create_coco(),
            [create_result(), create_result(score=float("nan"))],
            r"results.json, line 1, column \d+: score is NaN",
        ),
        (create_coco(), [create_result(bbox=[1, 2, float("inf"), 4])], "bbox is Infinity"),
        (
            create_coco(),
            [create_result()] * 3000 + [create_result(score=None)],
            r"results\[3000\].score",
        ),
        (create_coco(), [{"image_id": 1, "category_id": 1, "bbox": BOX}], r"results\[0\].*`score`"),
        (create_coco(), [create_result(bbox=[1, 2, 3])], r"results\[0\].bbox.*\[1, 2, 3\]"),
        (create_coco(), [create_result(bbox=[1, 2, 3, 4, 0.5])], r"results\[0\].bbox"),
        (
            create_coco(),
            [create_result(), create_result(image_id=4242)],
            r"results\[1\]: image '4242'",
        ),
        (
            create_coco(),
            [create_result(), create_result(category_id=2)],
            r"results\[1\]: category id 2.*--names",
        ),
        (create_coco(), [create_result(bbox=[0.1, 0.1, 0.5, 0.5])], "normali[sz]ed"),
        (create_coco(), json.dumps([create_result()] * 3000)[:-20], "not valid JSON"),
        (create_coco(), json.dumps([create_result()]).encode("utf-16"), "UTF-8"),
        (create_coco(), "", "empty"),
        (create_coco(), '[{"image_id": 1, "x": ' + "[" * 1_000_000, "nested too deeply"),
        ([create_result()], create_coco(), "comes first"),
        (create_coco(annotations=[create_result(image_id=7)]), [], r"annotations\[0\]: image_id 7"),
        (
            create_coco(annotations=[create_result(category_id=7)]),
            [],
            r"annotations\[0\]: category_id 7",
        ),
        (create_coco(annotations=[create_result(bbox=[9, 9, -5, 5])]), [], "inverted.*width -5"),
        (
            create_coco(images=[{"id": 1, "width": 5}, {"id": 1, "width": 6}]),
            [],
            "two different images",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_invalid_file_error_names_location(evaluate_files, ground_truth, results, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        evaluate_files(ground_truth, results)


@pytest.mark.parametrize("file_index", [0, 1], ids=["ground_truth", "results"])
def test_mutated_file_is_read_or_rejected(evaluate_files, file_index):
    dataset = create_dataset(1, images=3)
    files = [json.dumps(part).encode() for part in dataset.to_coco()]
    expected = de.evaluate(
        dataset.to_ground_truth(), dataset.to_detections(), "coco", difficult="count"
    ).map
    assert evaluate_files(*files).map == pytest.approx(expected)
    outcomes = set()

    @settings(DETERMINISTIC, max_examples=100)
    @given(mutate_bytes(files[file_index]))
    def check_mutation(content):
        try:
            result = evaluate_files(*files[:file_index], content, *files[file_index + 1 :])
        except de.InputError:
            outcomes.add("rejected")
        else:
            assert 0 <= (result.map or 0) <= 1
            outcomes.add("read")

    check_mutation()
    assert outcomes == {"read", "rejected"}
