import json
import sys
from pathlib import Path

import lightning
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import detection_eval as de
from detection_eval.training.lightning import EvaluationCallback
from tests.support.synthetic import create_dataset
from tests.training.epochs import create_evaluator, create_samples, evaluate_directly

from .support import run_documented_example, run_python

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*seem to be scaled")

DATASET = create_dataset(0, images=11)
TRAINER_OPTIONS = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}


def create_loader(samples):
    return DataLoader(samples, 4, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))


class Replay(lightning.LightningModule):
    """Returns its input as the detections."""

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return {"preds": batch[0], "targets": batch[1]}

    test_step = validation_step


class Detector(lightning.LightningModule):
    """Returns its input box with an offset, which decreases to 0 in the third epoch."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, images):
        error = 10 * abs(self.current_epoch - 2)
        return [{"boxes": box + error, "scores": [0.5], "labels": [1]} for box in images]

    def training_step(self, batch):
        return self.weight**2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_logged_map_controls_checkpoints_and_early_stopping(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box = torch.tensor([[0.0, 0, 100, 100]])
    batches = create_loader([(box, {"boxes": box, "labels": [1], "image_id": k}) for k in range(5)])
    namespace = run_documented_example(
        "lightning", Detector=Detector, train_loader=batches, val_loader=batches
    )
    best = namespace["trainer"].checkpoint_callback
    assert (Path(best.best_model_path).name[:7], best.best_model_score) == ("epoch=2", 1)
    assert namespace["trainer"].early_stopping_callback.stopped_epoch == 4
    assert namespace["evaluation"].results[0]["coco"].map == 0  # IoU 6400 / 13600


def test_loaders_and_protocols_are_logged_separately():
    datasets = DATASET, create_dataset(1)
    callback = EvaluationCallback(["coco", "voc2007"], box_format="xywh", per_class=True)
    trainer = lightning.Trainer(callbacks=[callback], **TRAINER_OPTIONS)
    trainer.test(
        Replay(), [create_loader(create_samples(dataset)) for dataset in datasets], verbose=False
    )
    for index, dataset in enumerate(datasets):
        coco, voc = evaluate_directly(dataset), evaluate_directly(dataset, "voc2007")
        expected = {"map": coco.map, "ap/2": coco.ap["class2"], "voc2007_map": voc.map}
        for key, value in expected.items():
            logged = trainer.callback_metrics[f"test_{key}/dataloader_idx_{index}"]
            assert logged.item() == pytest.approx(value)


def test_step_without_preds_raises():
    model = Replay()
    model.validation_step = lambda batch: None
    trainer = lightning.Trainer(callbacks=[EvaluationCallback()], **TRAINER_OPTIONS)
    with pytest.raises(de.InputError, match=r"the step returned None; return \{'preds'"):
        trainer.validate(model, create_loader(create_samples(DATASET)))


def test_callback_supports_pytorch_lightning_package():
    script = (
        "import pytorch_lightning as pl;"
        "from detection_eval.training.lightning import EvaluationCallback as C;"
        "assert issubclass(C, pl.Callback)"
    )
    run_python("-c", script)


def test_ddp_padding_counts_once(tmp_path):
    run_python("-m", __name__, tmp_path, processes=2)
    for rank in range(2):
        logged = json.loads((tmp_path / f"{rank}.json").read_text())
        assert logged == pytest.approx(evaluate_directly(DATASET).to_floats("val_"))
        # In a process group of one, each rank logs the images that the sampler gave it.
        sampler = DistributedSampler(DATASET.images, 2, rank, shuffle=False)
        samples = create_samples(DATASET)
        local_map = create_evaluator([samples[index] for index in sampler]).compute().map
        logged = json.loads((tmp_path / f"group{rank}.json").read_text())
        assert logged["val_map"] == pytest.approx(local_map)


if __name__ == "__main__":
    callbacks = [EvaluationCallback("coco", box_format="xywh")]
    trainer = lightning.Trainer(callbacks=callbacks, devices=2, strategy="ddp", **TRAINER_OPTIONS)
    (logged,) = trainer.validate(Replay(), create_loader(create_samples(DATASET)), verbose=False)
    Path(sys.argv[1], f"{trainer.global_rank}.json").write_text(json.dumps(logged))
    group, _ = torch.distributed.new_subgroups(group_size=1)
    callbacks = [EvaluationCallback("coco", box_format="xywh", process_group=group)]
    trainer = lightning.Trainer(callbacks=callbacks, devices=2, strategy="ddp", **TRAINER_OPTIONS)
    (logged,) = trainer.validate(Replay(), create_loader(create_samples(DATASET)), verbose=False)
    Path(sys.argv[1], f"group{trainer.global_rank}.json").write_text(json.dumps(logged))
