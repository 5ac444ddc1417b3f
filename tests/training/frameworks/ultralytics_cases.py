"""Compare the callback with Ultralytics' own metrics. test_ultralytics.py runs this file.

The datasets are synthetic, and nothing is downloaded.
"""

import json
import os
import pickle
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

CONFIG_DIRECTORY = tempfile.TemporaryDirectory()
os.environ.update(
    YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=CONFIG_DIRECTORY.name
)

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import torch  # noqa: E402
import ultralytics  # noqa: E402
from PIL import Image, ImageDraw  # noqa: E402
from ultralytics.data import build_dataloader  # noqa: E402
from ultralytics.data.utils import check_det_dataset  # noqa: E402
from ultralytics.models import rtdetr, yolo  # noqa: E402

import detection_eval as de  # noqa: E402
from detection_eval.training.ultralytics import EvaluationCallback  # noqa: E402

ultralytics.settings.update(sync=False)
pytestmark = pytest.mark.filterwarnings("error:The result's mAP")

NAMES = ["red", "green", "blue"]
IMAGE_SIZES = {
    "day/1": (200, 150),
    "day/2": (90, 131),
    "day/3": (128, 128),
    "night/1": (301, 120),
    "night/5": (150, 200),
    "night/6": (64, 48),
    "background": (128, 96),
}
CENTERS = np.array([[0.2, 0.2], [0.75, 0.25], [0.25, 0.75], [0.8, 0.8]])
VALIDATORS = {
    "detect": yolo.detect.DetectionValidator,
    "segment": yolo.segment.SegmentationValidator,
    "pose": yolo.pose.PoseValidator,
    "obb": yolo.obb.OBBValidator,
}


def write_dataset(directory, task="detect", names=NAMES, sizes=IMAGE_SIZES, val="images"):
    """Write colored rectangles. Return each image's rows of class and corners in pixels."""
    rng, objects = np.random.default_rng(0), {}
    for name, size in sizes.items():
        image, lines, objects[name] = Image.new("RGB", size), [], []
        for center in CENTERS if name != "background" else ():
            label, extent = rng.integers(3), rng.uniform(0.3, 0.39, 2)
            corners = np.concatenate([(center - extent / 2) * size, (center + extent / 2) * size])
            ImageDraw.Draw(image).rectangle(corners.tolist(), NAMES[label])
            objects[name].append([label, *corners])
            values = {
                "detect": [*center, *extent],
                "segment": (center + extent / 2 * [[-1, -1], [1, -1], [1, 1], [-1, 1]]).ravel(),
                "pose": [*center, *extent, *center],
            }[task]
            lines.append(" ".join(map(str, [label, *values])))
        for subdirectory in ("images", "labels"):
            (directory / subdirectory / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(directory / f"images/{name}.png")
        (directory / f"labels/{name}.txt").write_text("\n".join(lines))
    config = {"train": val, "val": val, "names": names}
    config |= {"kpt_shape": [1, 2]} if task == "pose" else {}
    (directory / "data.yaml").write_text(json.dumps(config))
    return objects


class NoisyLabels(torch.nn.Module):
    """Emits a head's raw output for `batch`: each label three times, with noise."""

    stride = torch.tensor([32])
    batch = None  # A class attribute, because the validator copies the model.

    def __init__(self, task="detect", names=NAMES, transform=None):
        super().__init__()
        self.task, self.names, self.transform = task, dict(enumerate(names)), transform
        self.rng = np.random.default_rng(1)

    def forward(self, images, **_):
        count, _, height, width = images.shape
        extra_count = {"detect": 0, "segment": 1, "pose": 2}[self.task]
        output = np.zeros((count, 12, 7 + extra_count))
        output[..., :4], output[..., 7:] = 20, 1
        for index, rows in enumerate(output if self.batch else ()):
            if len(labels := self.batch["cls"][mask := self.batch["batch_idx"] == index]):
                boxes = self.batch["bboxes"][mask].numpy() * ([width, height] * 2)
                rows[:, :4] = np.resize(boxes, (12, 4))
                labels = np.resize(labels.numpy().astype(int), 12)
                rows[np.arange(12), 4 + labels] = self.rng.uniform(0.1, 0.95, 12)
            rows[:, :4] += self.rng.normal(0, 2.5, (12, 4))
            rows[0, 4 + self.rng.integers(3)] = self.rng.uniform(0.1, 0.95)
        output = torch.tensor(output.transpose(0, 2, 1), dtype=torch.float32)
        output = self.transform(output) if self.transform else output
        prototypes = torch.ones(count, 1, height // 4, width // 4)
        return [output, prototypes] if self.task == "segment" else output

    def loss(self, batch, preds):
        return None, {"box": torch.zeros(())}


def create_validator(directory, base=VALIDATORS["detect"], **arguments):
    class Validator(base):
        def preprocess(self, batch):
            NoisyLabels.batch = super().preprocess(batch)
            return NoisyLabels.batch

    NoisyLabels.batch = None
    defaults = {"data": str(directory / "data.yaml"), "imgsz": 128, "batch": 3, "plots": False}
    return Validator(save_dir=directory / "run", args=defaults | {"device": "cpu"} | arguments)


def assert_equal_metrics(result, validator):
    box = validator.metrics.box
    assert result.map == pytest.approx(box.map, abs=1e-12)
    assert result.metrics["map_50"] == pytest.approx(box.map50, abs=1e-12)
    actual = [result.ap[result.classes[index]] for index in box.ap_class_index]
    assert actual == pytest.approx(box.ap.tolist(), abs=1e-12)


def run_validation(directory, model, base=None, **arguments):
    validator = create_validator(directory, base or VALIDATORS[model.task], **arguments)
    callback = EvaluationCallback(validator)
    validator(model=model)
    assert_equal_metrics(callback.result, validator)
    assert 0.02 < callback.result.map < 0.9
    return callback.result


def assert_original_pixels(result, objects):
    ground_truth = result.evidence.truth
    assert sorted(ground_truth.images.ids) == sorted(objects)
    for code, name in enumerate(ground_truth.images.ids):
        rows = ground_truth.image == code
        actual = np.column_stack([ground_truth.label[rows], ground_truth.boxes[rows]])
        expected = np.reshape(sorted(objects[name]), (-1, 5))
        np.testing.assert_allclose(
            np.reshape(sorted(actual.tolist()), (-1, 5)), expected, atol=1e-3
        )
        assert tuple(ground_truth.images.sizes[code]) == IMAGE_SIZES[name]


@pytest.mark.parametrize("rect", [True, False])
@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_result_has_equal_metrics_names_and_original_pixels(tmp_path, task, rect):
    objects = write_dataset(tmp_path, task)
    result = run_validation(tmp_path, NoisyLabels(task), rect=rect)
    assert result.classes == tuple(NAMES)
    assert_original_pixels(result, objects)
    ground_truth, detections, _ = result.evidence
    assert de.evaluate(ground_truth, detections, result.protocol).map == pytest.approx(result.map)


def test_rtdetr_boxes_are_in_original_pixels(tmp_path):
    def decode_output(output):
        scores, labels = output[:, 4:].max(1)
        rows = torch.cat([output[:, :4] / 128, scores[:, None], labels[:, None]], 1).mT
        return rows.take_along_dim(scores.argsort(descending=True)[..., None], 1)

    objects = write_dataset(tmp_path)
    result = run_validation(tmp_path, NoisyLabels(transform=decode_output), rtdetr.RTDETRValidator)
    assert_original_pixels(result, objects)


@pytest.mark.parametrize(
    "arguments",
    [{"classes": [0, 2]}, {"max_det": 3}, {"max_det": 1000}, {"conf": 0.5}, {"tile": 96}],
    ids=str,
)
def test_result_follows_validation_arguments(tmp_path, arguments):
    write_dataset(tmp_path)
    if "tile" in arguments:
        arguments = arguments | {"imgsz": 96}
    run_validation(tmp_path, NoisyLabels(), **arguments)


def test_single_cls_counts_objects_that_differ_only_in_class(tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "labels/day/1.txt").write_text("0 0.5 0.5 0.4 0.4\n1 0.5 0.5 0.4 0.4\n")
    assert run_validation(tmp_path, NoisyLabels(), single_cls=True).classes == ("item",)


def test_half_precision_boxes_and_equal_scores(tmp_path):
    write_dataset(tmp_path)
    model = NoisyLabels(transform=lambda output: output.round(decimals=1).half())
    run_validation(tmp_path, model)


def test_classes_with_equal_names_stay_separate(tmp_path):
    names = ["crane", "crane", "7"]
    write_dataset(tmp_path, names=names)
    result = run_validation(tmp_path, NoisyLabels(names=names))
    assert result.classes == ("crane (0)", "crane (1)", "7")


def test_image_listed_twice_counts_twice(tmp_path):
    write_dataset(tmp_path, val=["images", "images/day"])
    assert run_validation(tmp_path, NoisyLabels()).images == 10


def test_nan_boxes_are_false_positives(tmp_path):
    class Validator(VALIDATORS["detect"]):
        def postprocess(self, preds):
            images = super().postprocess(preds)
            for image in images:
                image["bboxes"][0] = torch.nan
            return images

    write_dataset(tmp_path)
    result = run_validation(tmp_path, NoisyLabels(), Validator)
    assert any("7 detections with NaN" in text for text in result.warnings)


def test_no_detections_give_zero(tmp_path):
    write_dataset(tmp_path)
    validator = create_validator(tmp_path, conf=0.99)
    callback = EvaluationCallback(validator)
    validator(model=NoisyLabels())
    assert (callback.result.map, callback.result.detections) == (0, 0)


def test_coco_val2017_is_scored_against_its_json_with_crowds(tmp_path):
    directory = tmp_path / "coco"
    sizes = {f"{9 - index:012}": size for index, size in enumerate(IMAGE_SIZES.values())}
    objects = write_dataset(directory, sizes=sizes, val="val2017.txt")
    (directory / "val2017.txt").write_text("".join(f"./images/{name}.png\n" for name in sizes))
    annotations = [
        {"image_id": int(name), "category_id": int(label) + 1, "iscrowd": int(index == 0)}
        | {"bbox": [left, top, right - left, bottom - top], "area": 100}
        for name, rows in list(objects.items())[1:]
        for index, (label, left, top, right, bottom) in enumerate(rows)
    ]
    (directory / "annotations").mkdir()
    content = json.dumps({"annotations": annotations})
    (directory / "annotations/instances_val2017.json").write_text(content)
    model = NoisyLabels(transform=lambda output: output.round(decimals=1))
    # Without val=False, Ultralytics would also call faster-coco-eval.
    result = run_validation(directory, model, val=False)
    assert (result.protocol.name, result.evidence.truth.crowd.sum()) == ("coco", 6)


def test_callbacks_change_neither_metrics_nor_validator(tmp_path):
    write_dataset(tmp_path)
    expected = create_validator(tmp_path)(model=NoisyLabels())
    validator = create_validator(tmp_path)
    callbacks = [EvaluationCallback(validator) for _ in range(2)]
    assert validator(model=NoisyLabels()) == expected
    assert not vars(validator).keys() & {"_process_batch", "_coco_stats", "gather_stats"}
    for callback in callbacks:
        assert_equal_metrics(pickle.loads(pickle.dumps(callback)).result, validator)


def test_result_serves_report_and_analyses(tmp_path):
    write_dataset(tmp_path)
    result = run_validation(tmp_path, NoisyLabels())
    de.report(result, output=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "data:image/jpeg" in page
    assert "night/1.png" in page
    other = run_validation(tmp_path, NoisyLabels(), rect=False, max_det=300, imgsz=160)
    assert de.compare(result, other).difference == pytest.approx(other.map - result.map)


def test_validator_with_other_rules_warns(tmp_path):
    write_dataset(tmp_path)
    validator = create_validator(tmp_path)
    validator.iouv = validator.iouv - 0.2
    EvaluationCallback(validator)
    with pytest.warns(UserWarning, match="The result's mAP is .* and Ultralytics' is"):
        validator(model=NoisyLabels())


def test_unsupported_use_raises(tmp_path):
    with pytest.raises(de.InputError, match=r"'obb'.*rotated boxes"):
        EvaluationCallback(create_validator(tmp_path, VALIDATORS["obb"]))
    with pytest.raises(de.InputError, match="expected an Ultralytics model"):
        EvaluationCallback("yolo26n.pt")
    with pytest.raises(de.InputError, match=r"no validation has finished.*on_result"):
        _ = EvaluationCallback(create_validator(tmp_path)).result


def test_training_gives_result_for_each_epoch_and_loadable_checkpoint(tmp_path):
    write_dataset(tmp_path)
    layers = [[-1, 1, "Conv", [16, 3, 2]]] * 3 + [[-1, 1, "Conv", [16, 3, 1]]]
    architecture = {"nc": 3, "backbone": layers, "head": [[[3], 1, "Detect", ["nc"]]]}
    (tmp_path / "tiny.yaml").write_text(json.dumps(architecture))
    model, maps = ultralytics.YOLO(tmp_path / "tiny.yaml", task="detect"), []

    def check_result(result, validator):
        assert_equal_metrics(result, validator)
        maps.append(result.map)

    callback = EvaluationCallback(model, on_result=check_result)
    arguments = {"data": tmp_path / "data.yaml", "imgsz": 64, "device": "cpu", "plots": False}
    arguments |= {"project": tmp_path, "workers": 0}
    optimizer = {"optimizer": "Adam", "lr0": 0.01, "warmup_epochs": 0, "batch": 1, "nbs": 1}
    augmentation = dict.fromkeys(["mosaic", "scale", "translate", "hsv_h", "hsv_s", "hsv_v"], 0.0)
    model.train(epochs=10, amp=False, pretrained=False, **arguments, **optimizer, **augmentation)
    assert len(maps) == 11  # The last is the validation of best.pt.
    assert callback.result.map == maps[-1] > 0.02
    assert model.val(**arguments).box.map == pytest.approx(callback.result.map, abs=1e-12)
    assert len(maps) == 12
    best = model.trainer.best
    assert b"detection_eval" not in best.read_bytes()
    assert ultralytics.YOLO(best).names == dict(enumerate(NAMES))


def validate_on_ranks(directory):
    """Run a training-time validation on gloo ranks. Ultralytics' trainer requires GPUs for it."""
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    if rank == 0:
        write_dataset(directory)
    torch.distributed.barrier()
    validator = create_validator(directory, max_det=300)
    validator.data, validator.stride = check_det_dataset(validator.args.data), 32
    dataset = validator.build_dataset(validator.data["val"], batch=2)
    validator.dataloader = build_dataloader(dataset, 2, 0, shuffle=False, rank=rank)

    def check_result(result, validator):
        assert_equal_metrics(result, validator)
        assert result.map > 0.02
        print(f"on_result: rank {rank}, {result.images} images")

    EvaluationCallback(validator, on_result=check_result)
    trainer = SimpleNamespace(
        device=torch.device("cpu"),
        data=validator.data,
        amp=False,
        ema=SimpleNamespace(ema=NoisyLabels(transform=lambda output: output.round(decimals=1))),
        loss_items={"box": torch.zeros(())},
        label_loss_items=lambda *_, **__: {},
        world_size=2,
    )
    validator(trainer)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    validate_on_ranks(Path(sys.argv[1]))
