"""Open Images' format and protocol, against mmeval, the challenge's evaluator and worked cases."""

import io
import json
import random

import numpy as np
import pandas as pd
import pytest

import detection_eval as de
from tests.conftest import ROOT
from tests.support.mmeval_metrics import OIDMeanAP
from tests.support.synthetic import create_dataset

BOXES = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n"
LABELS = "ImageID,LabelName,Confidence\n"
DETECTIONS = "ImageID,LabelName,Score,XMin,XMax,YMin,YMax\n"


def create_node(name, *children):
    return {"LabelName": name} | ({"Subcategory": list(children)} if children else {})


# Class 3 has two parents, and a `Part` is not a subclass.
TREE = create_node(
    "root",
    create_node(
        "/m/1", create_node("/m/2", create_node("/m/3")), create_node("/m/4", create_node("/m/3"))
    ),
    create_node("/m/5"),
)
TREE["Subcategory"][1]["Part"] = [create_node("/m/4")]


def create_files(seed):
    dataset = create_dataset(seed, ties=False, classes=5, images=12, crowd=0.3)
    rng = random.Random(seed)

    def build_fields(row, *extra_fields):
        x, y, width, height = np.divide(row["box"], 400).tolist()
        return [
            f"i{row['image']}",
            f"/m/{row['label']}",
            *extra_fields,
            x,
            x + width,
            y,
            y + height,
        ]

    boxes = [[*build_fields(row), int(row["crowd"])] for row in dataset.objects]
    detections = [build_fields(row, row["score"]) for row in dataset.detections]
    labels = [
        [f"i{image}", f"/m/{label}", rng.randrange(2)]
        for image in dataset.images
        for label in rng.sample(dataset.labels, 2)
    ]
    tables = {"gt/val-bbox.csv": (BOXES, boxes), "gt/val-imagelabels.csv": (LABELS, labels)}
    return {
        name: header + "".join(",".join(map(str, row)) + "\n" for row in rows)
        for name, (header, rows) in (tables | {"detections.csv": (DETECTIONS, detections)}).items()
    }


def read_frames(files):
    return [pd.read_csv(io.StringIO(text)) for text in files.values()]


@pytest.mark.parametrize("seed", range(12))
def test_map_equals_mmeval(seed, write):
    boxes, labels, detections = read_frames(files := create_files(seed))
    names = [f"/m/{n}" for n in range(1, 6)]
    reference = OIDMeanAP(num_classes=5, class_relation_matrix=np.eye(5), nproc=1, classwise=True)
    for image in labels.ImageID.unique():
        image_boxes, image_labels, image_detections = (
            frame[frame.ImageID == image] for frame in (boxes, labels, detections)
        )
        corners = ["XMin", "YMin", "XMax", "YMax"]
        instances = [
            {
                "bbox": row[corners].tolist(),
                "bbox_label": names.index(row.LabelName),
                "is_group_of": row.IsGroupOf,
            }
            for _, row in image_boxes.iterrows()
        ]
        predictions = {
            "bboxes": image_detections[corners].to_numpy(),
            "scores": image_detections.Score.to_numpy(),
            "labels": np.array([*map(names.index, image_detections.LabelName)], int),
        }
        verified = np.array([*map(names.index, image_labels.LabelName)])
        reference.add([predictions], [{"instances": instances, "image_level_labels": verified}])
    directory = write(files)
    result = de.evaluate(directory / "gt", directory / "detections.csv")
    assert result.protocol.title == "open-images"
    assert result.map == pytest.approx(reference.compute()["mAP"], abs=1e-6)


CHALLENGE_CASES = (ROOT / "tests/fixtures/open_images/scenes.jsonl").read_text().splitlines()


@pytest.mark.parametrize("index", range(len(CHALLENGE_CASES)))
def test_map_with_hierarchy_equals_challenge_evaluator(index, write):
    case = json.loads(CHALLENGE_CASES[index])
    directory = write(case["files"])
    result = de.evaluate(directory / "gt", directory / "found.csv")
    assert result.map == pytest.approx(case["map"], abs=1e-12)


WORKED_FILES = {
    "gt/boxes.csv": BOXES + "a,/m/3,0,.2,0,.2,0\na,/m/5,.5,1,.5,1,1\n",
    "gt/labels.csv": LABELS + "a,/m/5,1\nb,/m/2,0\nc,/m/2,1\n",
    "gt/tree.json": json.dumps(TREE),
}


def list_pairs(ground_truth, rows):
    return sorted((ground_truth.images.ids[i], ground_truth.classes.names[k][-1]) for i, k in rows)


def test_hierarchy_expands_positives_to_ancestors_and_negatives_to_descendants(write):
    ground_truth = de.read_ground_truth(write(WORKED_FILES) / "gt")
    assert list_pairs(ground_truth, zip(ground_truth.image, ground_truth.label, strict=True)) == [
        ("a", n) for n in "12345"
    ]
    assert list_pairs(ground_truth, ground_truth.verified) == [
        ("a", "5"),
        ("b", "2"),
        ("b", "3"),
        ("c", "1"),
        ("c", "2"),
    ]
    assert "added 3 boxes to parent classes" in ground_truth.warnings[0]


def test_expanded_boxes_are_not_expanded_again(write):
    rows = "".join(f"a,/m/{n},0,.2,0,.2,0\n" for n in (3, 1, 2, 4))
    assert (
        len(de.read_ground_truth(write(WORKED_FILES | {"gt/boxes.csv": BOXES + rows}) / "gt")) == 4
    )


def test_display_names_join_the_hierarchy_through_the_descriptions(write):
    directory = write(WORKED_FILES | {"gt/boxes.csv": BOXES + "a,Dog,0,.2,0,.2,0\n"})
    with pytest.raises(de.InputError, match="shares no class"):
        de.read_ground_truth(directory / "gt")
    write({"gt/class-descriptions.csv": '/m/1,"Animal, any"\n/m/2,Dog\n'})
    ground_truth = de.read_ground_truth(directory / "gt")
    assert [ground_truth.classes.names[k] for k in ground_truth.label] == ["Dog", "Animal, any"]


def test_kaggle_submission_is_scored_with_groups_and_verified_labels(write):
    """The group is one true positive. Class 3 is absent from b and unverified in c.

    The zero-area box is dropped.
    """
    kaggle = (
        "ImageId,PredictionString\n"
        "a,/m/5 .9 .6 .6 .7 .7 /m/5 .8 .8 .8 .9 .9 /m/3 .5 0 0 .2 .2 /m/3 .99 .4 .4 .4 .5\n"
        "b,/m/3 .7 0 0 .2 .2\nc,/m/3 .8 0 0 .2 .2\nd,\n"
    )
    directory = write(WORKED_FILES | {"submission.csv": kaggle})
    result = de.evaluate(directory / "gt", directory / "submission.csv")
    assert result.outcomes().outcome.tolist() == [1, -1, 1, -1, 0, -1]
    assert (result.ap["/m/5"], result.ap["/m/3"]) == (1, 0.5)
    with pytest.raises(de.InputError, match="line 2: 5 values follow the image id"):
        de.read_detections(write({"cut.csv": kaggle[:43]}) / "cut.csv")
    assert len(de.read_detections(write({"none.csv": kaggle[:27]}) / "none.csv")) == 0


def test_missing_image_labels_disable_federated_evaluation(write):
    boxes = WORKED_FILES["gt/boxes.csv"] + "b,/m/5,0,1,0,1,0\n"
    detections = DETECTIONS + "b,/m/3,.9,0,.2,0,.2\na,/m/3,.5,0,.2,0,.2\n"
    directory = write(
        {
            "gt/test-bbox.csv": boxes,
            "gt/train-labels.csv": WORKED_FILES["gt/labels.csv"],
            "detections.csv": detections,
        }
    )
    result = de.evaluate(directory / "gt", directory / "detections.csv")
    assert (result.protocol.title, result.ap["/m/3"]) == ("open-images (modified)", 0.5)
    assert "No image labels" in result.warnings[0]


@pytest.mark.parametrize(("levels", "is_accepted"), [(100, True), (101, False), (5000, False)])
def test_hierarchy_depth_is_limited(write, levels, is_accepted):
    chain = "".join(f'{{"LabelName": "/m/{n}", "Subcategory": [' for n in range(levels + 1))
    directory = write(WORKED_FILES | {"gt/tree.json": chain + "]}" * (levels + 1)})
    if is_accepted:
        assert "/m/1" in de.read_ground_truth(directory / "gt").classes.names
    else:
        with pytest.raises(de.InputError, match=r"tree.json: class '/m/101'.*100 levels"):
            de.read_ground_truth(directory / "gt")
