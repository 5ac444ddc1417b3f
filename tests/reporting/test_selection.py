"""The report names the selection, and its command repeats it."""

import shlex

import detection_eval as de
from tests.conftest import SHAPES

from .pages import get_element_text


def test_command_reproduces_selection_and_thresholds(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes").symlink_to(SHAPES)
    ground_truth = de.read_ground_truth(SHAPES, split="test")
    (tmp_path / "list.txt").write_text("\n".join(map(str, ground_truth.images.ids[:30])))
    (tmp_path / "t.yaml").write_text("version: 1\nclasses: {round: 0.5, square: 0.7}\n")
    html = de.report(
        "shapes",
        "shapes/results/eager",
        gallery=0,
        thresholds=tmp_path / "t.yaml",
        include_images=tmp_path / "list.txt",
        skip_undetected_images=True,
        class_map={"circle": "round"},
        exclude_classes=["triangle"],
        where=["size!=small", "aspect_ratio>0.5"],
    ).html
    assert "30 listed images" in get_element_text(html, "selection")
    assert str(tmp_path) not in html
    run = cli(*shlex.split(get_element_text(html, "command"))[1:])
    assert run.status == 0, run.err
    repeated = (tmp_path / "report.html").read_text()
    for element in ("selection", "thresholds", "data"):
        assert get_element_text(repeated, element) == get_element_text(html, element)


def test_command_of_a_result_keeps_class_names_that_look_like_paths():
    names, boxes = ["/m/01", "/m/02", "/m/03"], [[0, 0, 10, 10]] * 3
    result = de.evaluate(
        de.GroundTruth.from_arrays(["a"] * 3, names, boxes),
        de.Detections.from_arrays(["a"] * 3, names, boxes, [0.9] * 3),
        class_map={"/m/01": "a, b"},
        exclude_classes=names[1:],
    )
    command = get_element_text(de.report(result).html, "command")
    assert """--class-map '/m/01="a, b"' --exclude-classes /m/02,/m/03""" in command
    assert "Selection: class map" in repr(result)
    assert result.to_dict()["selection"]["class_map"] == {"/m/01": "a, b"}
