"""Tests that every registered reader must pass."""

import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import detection_eval as de
from detection_eval.data.alignment import align_tables
from detection_eval.formats.registry import DETECTION_FORMATS, GROUND_TRUTH_FORMATS
from tests.conftest import ROOT
from tests.support.samples import (
    OBJECTS,
    READERS,
    SCORES,
    create_files,
    create_sized_ground_truth,
    list_rows,
)
from tests.support.strategies import DETERMINISTIC, mutate_bytes


def prefix_paths(directory, files):
    return {f"{directory}/{name}": content for name, content in files.items()}


def check_sample(path, scored, **options):
    if scored:
        detections = de.read_detections(path, create_sized_ground_truth(), **options)
        assert sorted(zip(list_rows(detections), detections.score, strict=True)) == list(
            zip(OBJECTS, SCORES, strict=True)
        )
    else:
        ground_truth = de.read_ground_truth(path, **options)
        assert sorted(ground_truth.images.ids) == ["a", "b", "c"]
        # Open Images files hold normalized coordinates and no image sizes.
        scale = [200, 100] * 2 if ground_truth.default_protocol == "open-images" else 1
        expected = [(image, name, np.divide(box, scale).tolist()) for image, name, box in OBJECTS]
        assert (
            list_rows(align_tables(ground_truth, de.Detections.from_arrays([], [], [], []))[0])
            == expected
        )


@pytest.mark.parametrize(("format_name", "scored"), READERS)
def test_reader_returns_exact_values_with_detected_or_explicit_format(write, format_name, scored):
    directory = write(create_files(format_name, scored=scored))
    check_sample(directory, scored)
    check_sample(directory, scored, format=format_name)


@pytest.mark.parametrize("ground_truth_format", GROUND_TRUTH_FORMATS)
def test_ground_truth_format_pairs_with_every_detection_format(write, ground_truth_format):
    root = write(prefix_paths("gt", create_files(ground_truth_format, scored=False)))
    write(
        {
            f"images/{name.removeprefix('images/')}": data
            for name, data in create_files("yolo", scored=False).items()
            if "jpg" in name
        }
    )
    for format_name in DETECTION_FORMATS:
        write(prefix_paths(format_name, create_files(format_name, scored=True)))
        result = de.evaluate(root / "gt", root / format_name, "coco", images=root / "images")
        assert result.map == pytest.approx(1), format_name


@pytest.mark.parametrize("format_name", GROUND_TRUTH_FORMATS)
def test_swapped_arguments_are_rejected(write, format_name):
    root = write(
        prefix_paths("gt", create_files(format_name, scored=False))
        | prefix_paths("pred", create_files(format_name, scored=True))
    )
    with pytest.raises(de.InputError, match=r"comes first|pass it first|swapped"):
        de.evaluate(root / "pred", root / "gt")


FILE_VARIANTS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n") + " \n",
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize(("format_name", "scored"), READERS)
def test_reader_accepts_encoding_and_line_ending_variants(write, format_name, scored, variant):
    files = {}
    for name, content in create_files(format_name, scored=scored).items():
        stem, _, suffix = name.rpartition(".")
        files[f"{stem}.{suffix.upper()}"] = (
            FILE_VARIANTS[variant](content) if isinstance(content, str) else content
        )
    unrelated_files = {
        ".DS_Store": b"\0\1",
        "._a.txt": b"\0\5",
        "README.txt": "Made in 2024",
        "notes.json": "{}",
    }
    check_sample(write(files | unrelated_files), scored)


def use_decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text)


ROW_VARIANTS = {
    "tabs": lambda text: text.replace(" ", "\t"),
    "runs of spaces": lambda text: text.replace(" ", "   "),
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "semicolons, decimal commas": lambda text: use_decimal_commas(text).replace(" ", ";"),
    "decimal commas": use_decimal_commas,
    "title": lambda text: text and "Boxes of this image\n" + text,
    "comment": lambda text: "# exported\n" + text,
}


@pytest.mark.parametrize("variant", ROW_VARIANTS)
@pytest.mark.parametrize(
    ("format_name", "scored"),
    [item for item in READERS if item[0] in ("text", "yolo", "kitti", "devkit")],
)
def test_text_reader_accepts_separator_and_comment_variants(write, format_name, scored, variant):
    files = {
        name: ROW_VARIANTS[variant](text)
        if name.endswith(".txt") and name != "classes.txt"
        else text
        for name, text in create_files(format_name, scored=scored).items()
    }
    check_sample(write(files), scored)


@pytest.mark.parametrize(
    ("format_name", "scored"), [*READERS, ("stored", False), ("config", False)]
)
def test_mutated_file_is_read_or_rejected(write, tmp_path, format_name, scored):
    if format_name == "stored":
        de.convert(create_sized_ground_truth(), output=tmp_path)
    elif format_name == "config":
        write(create_files("yolo", scored=False) | {"val.txt": "./images/a.jpg\n./images/b.jpg\n"})
        write({"data.yaml": "path: .\ntrain: [images]\nval: val.txt\nnames: {0: cat, 1: dog}\n"})
    else:
        write(create_files(format_name, scored=scored))
    paths = sorted(path for path in tmp_path.rglob("*.*"))
    originals = {path: path.read_bytes() for path in paths}
    rejections = []

    def read_tables():
        if scored:
            return align_tables(
                create_sized_ground_truth(),
                de.read_detections(tmp_path, create_sized_ground_truth()),
            )
        return align_tables(
            de.read_ground_truth(tmp_path), de.Detections.from_arrays([], [], [], [])
        )

    assert len(read_tables()[scored]) == len(OBJECTS)

    @settings(DETERMINISTIC, max_examples=50)
    @given(st.data())
    def check_mutation(data):
        path = paths[data.draw(st.integers(0, len(paths) - 1))]
        path.write_bytes(data.draw(mutate_bytes(originals[path])))
        try:
            ground_truth, detections = read_tables()
        except de.InputError as error:
            rejections.append(str(error))
        else:
            for values in (ground_truth.boxes, detections.boxes, detections.score):
                assert np.isfinite(values).all()
        finally:
            path.write_bytes(originals[path])

    check_mutation()
    assert rejections


def test_files_are_read_without_pandas(write):
    root = write({})
    for format_name in DETECTION_FORMATS:
        write(prefix_paths(format_name, create_files(format_name, scored=True)))
    script = (
        "import sys, detection_eval as de\n"
        "for path in sys.argv[1:]: de.read_detections(path)\n"
        "sys.exit('pandas' in sys.modules)"
    )
    paths = [root / format_name for format_name in DETECTION_FORMATS]
    subprocess.run([sys.executable, "-c", script, *paths], check=True, cwd=ROOT)
