"""`MeanAveragePrecision` against torchmetrics' class, and against worked results where it errs."""

import io
import pickle

import numpy as np
import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from matplotlib.figure import Figure
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection
from torchmetrics.detection import MeanAveragePrecision as ReferenceMetric

import detection_eval as de
from detection_eval.training.torchmetrics import MeanAveragePrecision

from .metric_samples import create_samples, update_metric

SAMPLES = create_samples(0)
FLOAT64_GRIDS = {
    "iou_thresholds": np.linspace(0.5, 0.95, 10).tolist(),
    "rec_thresholds": np.linspace(0, 1, 101).tolist(),
}


def compute_reference(samples=SAMPLES, **options):
    return update_metric(ReferenceMetric(**FLOAT64_GRIDS | options), samples).compute()


def assert_equal_outputs(actual, expected):
    """Compare keys, shapes, dtypes and values."""
    assert list(actual) == list(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)


def create_sample(pred_boxes, target_boxes, **target_keys):
    pred, target = (
        {"boxes": torch.tensor(boxes), "labels": torch.ones(len(boxes), dtype=torch.int64)}
        for boxes in (pred_boxes, target_boxes)
    )
    return pred | {"scores": torch.full([len(pred_boxes)], 0.5)}, target | target_keys


def compute_outputs(samples=SAMPLES, **options):
    return update_metric(MeanAveragePrecision(**options), samples).compute()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"box_format": "xywh", "class_metrics": True, "extended_summary": True},
        {"box_format": "cxcywh", "max_detection_thresholds": [100, 2, 2]},
        {"average": "micro", "class_metrics": True, "extended_summary": True},
        {"iou_type": "segm", "class_metrics": True, "extended_summary": True},
        {"iou_type": ("segm", "bbox"), "class_metrics": True, "extended_summary": True},
        {"iou_thresholds": [0.75, 0.3], "rec_thresholds": [0.1, 0.5], "extended_summary": True},
        {"max_detection_thresholds": [1, 1, 100], "extended_summary": True},
    ],
    ids=str,
)
def test_outputs_equal_torchmetrics(options):
    expected = compute_reference(**options)
    assert all(0 < value < 1 for key, value in expected.items() if key.endswith("map"))
    assert_equal_outputs(compute_outputs(**options), expected)


@pytest.mark.filterwarnings("ignore:The ``compute`` method")
@pytest.mark.parametrize(
    "samples",
    [
        [],
        [create_sample([], [])],
        [create_sample([], [[0, 0, 9, 9]])],
        [create_sample([[0, 0, 9, 9]], [])],
        [create_sample([[0, 0, 9, 9]], [[0, 0, 9, 9]], area=torch.tensor([-1]))],
        [create_sample([[0, 0, 9, 9]], [[0, 0, 9, 9]], difficult=torch.tensor([1]))],
    ],
)
@pytest.mark.parametrize("is_detailed", [False, True])
def test_edge_cases_equal_torchmetrics(samples, is_detailed):
    options = {"class_metrics": is_detailed, "extended_summary": is_detailed}
    assert_equal_outputs(compute_outputs(samples, **options), compute_reference(samples, **options))


def test_normalized_boxes_are_read_as_pixels_with_a_warning():
    samples = [create_sample([[0.1, 0.1, 0.5, 0.5]], [[0.1, 0.1, 0.5, 0.61]])]
    with pytest.warns(UserWarning, match="1 box in .* lie between 0 and 1"):
        assert_equal_outputs(compute_outputs(samples), compute_reference(samples))


def test_iou_equal_to_a_threshold_matches():
    outputs = compute_outputs([create_sample([[0, 0, 10, 6]], [[0, 0, 10, 10]])])
    assert outputs["map"] == pytest.approx(3 / 10)  # 0.5, 0.55 and 0.6.


@pytest.mark.parametrize(
    ("limits", "backend", "expected"),
    [
        ([1, 10, 300], "pycocotools", 1 / 101),
        ([1, 100, 300], "pycocotools", 0),
        ([1, 100, 300], "faster_coco_eval", 1 / 101),
    ],
)
def test_detection_limit_of_map(limits, backend, expected):
    samples = [create_sample([[20, 20, 30, 30]] * 100 + [[0, 0, 9, 9]], [[0, 0, 9, 9]])]
    options = {"max_detection_thresholds": limits, "backend": backend, "class_metrics": True}
    outputs = compute_outputs(samples, **options)
    assert outputs["map"] == outputs["map_per_class"] == pytest.approx(expected)
    assert outputs["map_50"] == pytest.approx(1 / 101)
    with pytest.warns(UserWarning, match="more than 100 detections"):
        compute_outputs(samples)


def test_masks_count_on_images_without_objects_or_detections():
    one = {"masks": torch.ones(1, 4, 4, dtype=torch.bool), "labels": torch.tensor([1])}
    empty = {"masks": torch.tensor([]), "labels": torch.tensor([]), "scores": torch.tensor([])}
    pred = one | {"scores": torch.tensor([0.5])}
    assert compute_outputs([(pred, empty), (pred, one)], iou_type="segm")["map"] == 0.5
    assert compute_outputs([(empty, one)], iou_type="segm")["map"] == 0


@pytest.mark.parametrize("create_id", [torch.tensor, "image\n{:02}".format])
def test_repeated_image_id_counts_once(create_id):
    samples = [(p, t | {"image_id": create_id(i)}) for i, (p, t) in enumerate(SAMPLES)]
    outputs = compute_outputs(samples + samples[:2], extended_summary=True)
    assert_equal_outputs(outputs, compute_reference(extended_summary=True))
    with pytest.raises(de.InputError, match="occurs twice with different targets"):
        compute_outputs([*samples, (samples[0][0], samples[1][1] | {"image_id": create_id(0)})])


def test_iou_keys_are_indices_in_order_of_arrival():
    samples = [(p, t | {"image_id": 99 - i}) for i, (p, t) in enumerate(SAMPLES)]
    expected = compute_reference(extended_summary=True)["ious"]
    assert_equal_outputs(compute_outputs(samples, extended_summary=True)["ious"], expected)


def test_forward_returns_the_batch_result_and_accumulates():
    metric = MeanAveragePrecision()
    for batch in (SAMPLES[:3], SAMPLES[3:]):
        assert_equal_outputs(metric(*zip(*batch, strict=True)), compute_reference(batch))
    pred, target = create_sample([[0, 0, 9, 9]], [])
    with pytest.raises(de.InputError, match="scores"):
        metric([pred | {"scores": torch.tensor([torch.nan])}], [target])
    assert_equal_outputs(metric.compute(), compute_reference())
    metric.reset()
    assert_equal_outputs(
        update_metric(metric, SAMPLES[:2]).compute(), compute_reference(SAMPLES[:2])
    )


def reload_state_dict(metric):
    assert metric.state_dict() == {}
    metric.persistent(True)
    torch.save(metric.state_dict(), file := io.BytesIO())
    restored = MeanAveragePrecision(iou_type=metric.iou_type)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return restored


@pytest.mark.parametrize(
    "copy_metric",
    [
        MeanAveragePrecision.clone,
        lambda metric: pickle.loads(pickle.dumps(metric)),
        lambda metric: metric.clone().to("meta", torch.float16),
        reload_state_dict,
    ],
)
def test_copy_is_complete_and_independent(copy_metric):
    iou_type = ("bbox", "segm")
    metric = update_metric(MeanAveragePrecision(iou_type=iou_type), SAMPLES[:3])
    copied = update_metric(copy_metric(metric), SAMPLES[3:])
    assert_equal_outputs(copied.compute(), compute_reference(iou_type=iou_type))
    assert_equal_outputs(metric.compute(), compute_reference(SAMPLES[:3], iou_type=iou_type))


def test_state_does_not_share_memory_with_the_input():
    pred, target = create_sample([[0.0, 0, 9, 9]], [[0.0, 0, 9, 9]])
    metric = update_metric(MeanAveragePrecision(), [(pred, target)])
    pred["boxes"] += 50
    assert metric.compute()["map"] == 1


def test_collection_groups_only_metrics_of_equal_iou_type():
    options = {
        "a": {},
        "b": {"iou_thresholds": [0.5], "box_format": "xywh"},
        "c": {"iou_type": "segm"},
    }
    collection = MetricCollection({k: MeanAveragePrecision(**v) for k, v in options.items()})
    update_metric(collection, SAMPLES[:4])(*zip(*SAMPLES[4:6], strict=True))
    outputs = update_metric(collection, SAMPLES[6:]).compute()
    assert list(collection.compute_groups.values()) == [["a", "b"], ["c"]]
    for name, arguments in options.items():
        assert outputs[f"{name}_map"] == pytest.approx(compute_reference(**arguments)["map"])


def test_lightning_module_logs_and_saves_a_checkpoint(tmp_path):
    class Detector(LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))
            self.metric = MeanAveragePrecision()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def training_step(self, batch):
            return self.weight.sum()

        def validation_step(self, batch):
            self.log("batch_map", self.metric(*zip(*batch, strict=True))["map"], batch_size=1)

        def on_validation_epoch_end(self):
            self.log_dict({k: v for k, v in self.metric.compute().items() if k != "classes"})
            self.metric.reset()

    checkpoint = ModelCheckpoint(tmp_path, monitor="map", mode="max")
    trainer = Trainer(
        accelerator="cpu", max_epochs=1, logger=False, callbacks=checkpoint, precision="64-true"
    )
    loader = DataLoader(SAMPLES, 4, collate_fn=list)
    trainer.fit(Detector(), loader, loader)
    expected = pytest.approx(compute_reference()["map"].item())
    assert checkpoint.best_model_score.item() == expected
    model = Detector.load_from_checkpoint(checkpoint.best_model_path)
    assert trainer.validate(model, loader)[0]["map"] == expected


def test_plot_draws_each_output():
    metric, axes = update_metric(MeanAveragePrecision(), SAMPLES), Figure().subplots()
    metric.plot(ax=axes)
    points = {line.get_label(): line.get_ydata()[0] for line in axes.lines}
    assert points["map"] == pytest.approx(compute_reference()["map"].item())


@pytest.mark.parametrize("iou_type", ["bbox", "segm", ("bbox", "segm")])
def test_coco_files_round_trip(tmp_path, iou_type):
    update_metric(MeanAveragePrecision(iou_type=iou_type), SAMPLES).tm_to_coco(f"{tmp_path}/set")
    metric = MeanAveragePrecision("xywh", iou_type)
    metric.update(
        *metric.coco_to_tm(f"{tmp_path}/set_preds.json", f"{tmp_path}/set_target.json", iou_type)
    )
    assert_equal_outputs(metric.compute(), compute_reference(iou_type=iou_type))


@pytest.mark.parametrize(
    "options",
    [
        {"box_format": "yxyx"},
        {"iou_type": "keypoints"},
        {"iou_thresholds": 0.5},
        {"iou_thresholds": [50]},
        {"rec_thresholds": [0.5, 0.1]},
        {"max_detection_thresholds": [1, 10]},
        {"max_detection_thresholds": [0, 1, 10]},
        {"class_metrics": 1},
        {"average": "weighted"},
        {"backend": "other"},
    ],
    ids=str,
)
def test_invalid_argument_is_named(options):
    with pytest.raises(de.InputError, match=next(iter(options))):
        MeanAveragePrecision(**options)
