"""`save` overwrites its previous output, and never an input."""

import pytest

import detection_eval as de


@pytest.mark.parametrize(("analysis", "name"), [(de.errors, "d.csv"), (de.thresholds, "g.json")])
def test_save_does_not_overwrite_inputs(write, analysis, name):
    files = {
        "d.csv": "image,class,score,xmin,ymin,xmax,ymax\na,cat,0.9,1,1,9,9\n",
        "g.json": '{"images": [{"id": "a"}], "categories": [{"id": 1, "name": "cat"}], '
        '"annotations": [{"image_id": "a", "category_id": 1, "bbox": [1, 1, 8, 8]}]}',
    }
    root = write(files)
    with pytest.raises(de.InputError, match="overwrite"):
        analysis(root / "g.json", root / "d.csv").save(root / name)
    assert (root / name).read_text() == files[name]


@pytest.fixture
def yolo_directory(write):
    return write({
        "data.yaml": "val: images/val\nnames: [cat]\n",
        "labels/val/a.txt": "0 0.5 0.5 0.2 0.2\n",
        "detections/a.txt": "0 0.5 0.5 0.2 0.2 0.9\n",
    })  # fmt: skip


def test_save_does_not_overwrite_implicit_input(cli, yolo_directory):
    before = (yolo_directory / "data.yaml").read_text()
    run = cli(
        "thresholds",
        yolo_directory / "labels/val",
        yolo_directory / "detections",
        "--save",
        yolo_directory / "data.yaml",
    )
    assert (run.status, (yolo_directory / "data.yaml").read_text()) == (2, before)
    assert "overwrite" in run.err


@pytest.mark.parametrize("name", ["t.yaml", "t.json", "t.csv", "t.parquet", "t.arrow"])
def test_save_overwrites_only_previous_output(yolo_directory, name):
    analysis = de.thresholds if name.endswith(("yaml", "json")) else de.errors
    output, path = (
        analysis(yolo_directory / "labels/val", yolo_directory / "detections"),
        yolo_directory / "detections" / name,
    )
    path.touch()
    output.save(path)
    first = path.read_bytes()
    output.save(path)
    assert path.read_bytes() == first != b""
    path.write_text("image,class\n")
    with pytest.raises(de.InputError, match="overwrite"):
        output.save(path)
