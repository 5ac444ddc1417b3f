"""A Lightning callback that evaluates validation and test epochs."""

import copy
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_value

from .evaluator import Evaluator, build_log_metrics, emit_warnings
from .options import EvaluatorOptions, Protocols

# Lightning has two package names, and a Trainer accepts only callbacks of the same package.
if TYPE_CHECKING or "lightning" in sys.modules or "pytorch_lightning" not in sys.modules:
    from lightning.pytorch import Callback, LightningModule, Trainer
else:
    from pytorch_lightning import Callback, LightningModule, Trainer


class EvaluationCallback(Callback):
    """A Lightning callback that logs `val_map`, `test_map` and the other metrics every epoch.

    `validation_step` and `test_step` must return `{"preds": preds, "targets": targets}`, with the
    lists that `Evaluator.update` accepts. With several data loaders, each key ends in
    `/dataloader_idx_N`.

    Parameters
    ----------
    protocol : str, Protocol, or a list or dict of them, optional
        As in `Evaluator`. Each additional protocol is logged as `val_<protocol>_map`.
    per_class : bool, default False
        Whether to also log `val_ap/<class>`.
    **options
        The keywords of `Evaluator`.

    Attributes
    ----------
    results : list of dict of str to Result
        For each data loader, the results of the last epoch by protocol name.

    Raises
    ------
    InputError
        If an option is invalid or has no effect.

    Examples
    --------
    >>> callback = EvaluationCallback("coco", per_class=True)
    >>> trainer = lightning.Trainer(callbacks=[callback])  # doctest: +SKIP
    """

    def __init__(
        self,
        protocol: Protocols = None,
        *,
        per_class: bool = False,
        **options: Unpack[EvaluatorOptions],
    ) -> None:
        self._template = Evaluator(protocol, **options)
        self._sync, self._process_group = options.get("sync", True), options.get("process_group")
        self._per_class = per_class
        self._evaluators: list[Evaluator] = []
        self.results: list[dict[str, Result]] = []

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Create an empty evaluator for each data loader."""
        batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
        loader_count = len(batches) if isinstance(batches, list) else 1
        self._evaluators = [copy.copy(self._template) for _ in range(loader_count)]

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Add the step's `preds` and `targets` to the evaluator of its data loader."""
        if not isinstance(outputs, Mapping) or "preds" not in outputs:
            raise InputError(
                f"the step returned {format_value(outputs, 40)}; "
                "return {'preds': preds, 'targets': targets}"
            )
        self._evaluators[dataloader_idx].update(outputs["preds"], outputs.get("targets"))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Compute `results` and log them, except during the sanity check."""
        self.results = [evaluator.compute_all() for evaluator in self._evaluators]
        self._evaluators = []
        if trainer.sanity_checking:
            return
        prefix = "test_" if trainer.testing else "val_"
        for index, results in enumerate(self.results):
            emit_warnings(results)
            metrics = build_log_metrics(results, prefix, self._per_class)
            if len(self.results) > 1:
                metrics = {f"{key}/dataloader_idx_{index}": value for key, value in metrics.items()}
            # All ranks have equal values. Lightning warns without a sync, and `max` is exact.
            pl_module.log_dict(
                metrics,
                sync_dist=self._sync,
                sync_dist_group=self._process_group,
                reduce_fx="max",
                add_dataloader_idx=False,
            )

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
