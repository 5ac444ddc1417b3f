"""`Evaluator`, which accumulates batches, and the logging functions of the adapters."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, Unpack

from detection_eval._utils.sorting import argsort_stable
from detection_eval.data.catalogs import Images, get_stem
from detection_eval.data.tables import Table
from detection_eval.engine.matches import Matches
from detection_eval.engine.matching import match_detections
from detection_eval.evaluation.detection_limit import fit_to_ground_truth
from detection_eval.evaluation.inputs import prepare_tables
from detection_eval.evaluation.options import EvaluateOptions, GroundTruthSource, document_options
from detection_eval.evaluation.pipeline import match_and_score, score_matches
from detection_eval.evaluation.result import Evidence, Result
from detection_eval.exceptions import InputError
from detection_eval.protocol.definition import Protocol

from .batches import Batch, check_labels, check_record, read_batch
from .distributed import RankGroup
from .epoch import assemble_epoch, check_shapes
from .ground_truth import find_splits
from .options import DETECTION_FILE_OPTIONS, EvaluatorConfig, Protocols, build_evaluator_config
from .selection import check_class_names, has_fixed_classes, select_epoch
from .state import BatchRecord, Epoch, ImageId, build_target_mismatch_error, check_all_or_no_ids


@document_options(EvaluateOptions, exclude=("box_format", *DETECTION_FILE_OPTIONS))
class Evaluator:
    """Evaluate a detector batch by batch, in one process or across torch.distributed ranks.

    The result equals that of `evaluate` on the same data, for any batching and image order.
    An image that occurs several times, as with a `DistributedSampler`'s padding, counts once.
    An evaluator can be pickled.

    Parameters
    ----------
    protocol : str, Protocol, or a list or dict of them, optional
        One or more protocols. A dict assigns their names. The default is that of the format of
        `truth`, and otherwise "coco".
    truth : path, GroundTruth or loaded annotations, optional
        Ground truth that replaces the `targets` of `update`. Only the images that are passed to
        `update` are evaluated, and they select the split.
    dataset_size : int, optional
        The number of images in the dataset. It identifies a `DistributedSampler`'s padding if the
        images have no `image_id`.
    attribute_keys : iterable of str, optional
        Keys of the dicts to keep as attributes, for `evaluate_slices`. Those of `where` are
        always kept.
    sync : bool, default True
        Whether `compute` gathers the batches of all ranks.
    process_group : torch.distributed.ProcessGroup, optional
        The ranks to gather from. The default is all ranks.
    box_format : str, optional
        The box format of `preds`, and of `targets` unless `gt_box_format` is set. The default is
        the format of torchvision's `BoundingBoxes`, and otherwise "xyxy".
    **options

    Raises
    ------
    InputError
        If an option is invalid or has no effect, or `truth` cannot be read.

    Examples
    --------
    >>> evaluator = Evaluator("coco")
    >>> evaluator.update(
    ...     [{"boxes": [[10, 10, 60, 50]], "scores": [0.9], "labels": [1]}],
    ...     [{"boxes": [[10, 10, 60, 60]], "labels": [1], "image_id": 7}],
    ... )
    >>> round(evaluator.compute().map, 2)
    0.7
    """

    def __init__(
        self,
        protocol: Protocols = None,
        *,
        truth: GroundTruthSource | None = None,
        dataset_size: int | None = None,
        attribute_keys: str | Iterable[str] | None = None,
        sync: bool = True,
        process_group: Any = None,
        **options: Unpack[EvaluateOptions],
    ) -> None:
        if process_group is not None and not sync:
            raise InputError("process_group has no effect with sync=False; remove one of them")
        self._config = build_evaluator_config(
            protocol, truth, dataset_size, attribute_keys, options
        )
        self._has_unchecked_classes = self._config.selection.uses_classes
        self._sync, self._process_group = sync, process_group
        self.reset()

    def __copy__(self) -> Self:
        """Return an evaluator that shares the options, the ground truth and the process group."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone._records, clone._records_by_id = list(self._records), dict(self._records_by_id)
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The shared attributes are immutable, and a process group cannot be copied.
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the process group, which cannot be pickled, and disable `sync` if there was one."""
        is_local = self._process_group is not None
        return vars(self) | ({"_process_group": None, "_sync": False} if is_local else {})

    def reset(self) -> None:
        """Remove all batches. Call this between epochs."""
        self._records: list[BatchRecord] = []
        self._records_by_id: dict[str, tuple[BatchRecord, int]] = {}

    def update(self, preds: Batch, targets: Batch | None = None) -> None:
        """Add a copy of one batch. If the batch is invalid, the state does not change.

        Values may be lists, NumPy arrays, or tensors on any device. N is an image's row count.

        Parameters
        ----------
        preds : sequence of dict
            One dict per image, with `boxes` of shape (N, 4), `scores` of shape (N,), and `labels`
            of shape (N,), which are integers or class names. `image_id` (int or str) may be in
            `preds` or in `targets`, and is required with `truth=`.
        targets : sequence of dict, optional
            One dict per image, with `boxes` and `labels`, and optionally `iscrowd`, `difficult`
            and `area`, each of shape (N,). Required unless the evaluator has `truth=`.

        Raises
        ------
        InputError
            If a key is missing or has an invalid shape or value, or an `image_id` recurs with
            different targets. The message names the image and the key.

        Notes
        -----
        Another `geometry` requires one of these keys in each dict, and makes `boxes` optional:
        `masks` of shape (N, height, width) or N RLE dicts; `keypoints` of shape
        (N, keypoint_count, 3); `rotated_boxes` of shape (N, 5); or N `polygons`.

        A key of `attribute_keys` or `where` is a scalar that describes the image, or has shape
        (N,) and describes each object or detection.
        """
        config = self._config
        record = read_batch(preds, targets, config)
        if record.ids:
            check_record(record, config)
            check_labels(record, config)
            check_shapes(record, config)
            self._check_ids(record)
            if self._has_unchecked_classes and has_fixed_classes(record, config):
                check_class_names(config)
                self._has_unchecked_classes = False
            self._add_records([record])

    def merge(self, other: Evaluator) -> Self:
        """Add the batches of another evaluator.

        Parameters
        ----------
        other : Evaluator
            An evaluator that was created with the same arguments. It is not modified.

        Returns
        -------
        Evaluator
            This evaluator.

        Raises
        ------
        InputError
            If the arguments differ, or an `image_id` has different targets in the two.
        """
        self._config.check_equal(other._config.summary, "the two evaluators")
        self._add_records(other._records)
        return self

    def compute(self) -> Result:
        """Evaluate the accumulated batches under the first protocol.

        In a distributed job every rank must call this, and each obtains the same result.

        Returns
        -------
        Result
            The result for all batches since the last `reset`.

        Raises
        ------
        InputError
            If the batches are inconsistent with each other, across ranks, or with `truth=`.
        """
        return self._compute_results(list(self._config.protocols.values())[:1])[0]

    def compute_all(self) -> dict[str, Result]:
        """Evaluate the accumulated batches under every protocol, as `compute` does for the first.

        Returns
        -------
        dict of str to Result
            The results by protocol name.
        """
        protocols = self._config.protocols
        return dict(zip(protocols, self._compute_results(list(protocols.values())), strict=True))

    def _get_ranks(self) -> RankGroup:
        return RankGroup.from_process_group(self._process_group) if self._sync else RankGroup()

    def _check_ids(self, record: BatchRecord) -> None:
        splits, selection = self._config.splits, self._config.selection
        ids = [image_id for image_id in record.ids if image_id is not None]
        if splits:
            if not ids:
                raise InputError(f"each image requires an 'image_id' from {splits[0].source}")
            # Alignment reads every id of the ground truth, so it runs only if the lookup fails.
            is_complete = all(split.images.is_complete for split in splits)
            if is_complete and not self._normalized_ids.issuperset(map(_normalize_id, ids)):
                find_splits(splits, Images(tuple(dict.fromkeys(ids))))
        elif not ids and (selection.include_images or selection.attributes is not None):
            option = "include_images" if selection.include_images else "attributes"
            raise InputError(f"{option} names images, so each image requires an 'image_id'")
        elif not ids and self._config.dataset_size is None and self._get_ranks().size > 1:
            raise InputError(
                "a DistributedSampler repeats images as padding, which would count twice without "
                "ids. Set 'image_id' in each target, or create the evaluator with "
                "dataset_size=len(dataset). If only this rank validates, set sync=False"
            )

    @cached_property
    def _normalized_ids(self) -> set[str]:
        return {
            _normalize_id(name)
            for split in self._config.splits
            for name in (*split.images.ids, *(split.images.files or ()))
        }

    def _add_records(self, records: Sequence[BatchRecord]) -> None:
        check_all_or_no_ids([record.ids[0] for record in (*self._records[:1], *records)])
        added: dict[str, tuple[BatchRecord, int]] = {}
        for record in records:
            for index, image_id in enumerate(record.ids if record.ids[0] is not None else ()):
                key = str(image_id)
                if previous := added.get(key) or self._records_by_id.get(key):
                    expected = previous[0].targets.serialize_image(previous[1])
                    if record.targets.serialize_image(index) != expected:
                        raise build_target_mismatch_error(image_id)
                else:
                    added[key] = record, index
        self._records_by_id |= added
        self._records += records

    def _compute_results(self, protocols: Sequence[Protocol]) -> list[Result]:
        ranks, config = self._get_ranks(), self._config
        records = self._records or [read_batch([], [], config)]
        states = ranks.gather(lambda: (config.summary, BatchRecord.join(records)))
        for summary, _ in states:
            config.check_equal(summary, "the ranks' evaluators")
        epoch = assemble_epoch([record for _, record in states], config)
        return [_evaluate_epoch(epoch, protocol, ranks, config) for protocol in protocols]


def _normalize_id(image_id: ImageId) -> str:
    return get_stem(str(image_id)).lstrip("0")


def _evaluate_epoch(
    epoch: Epoch, protocol: Protocol, ranks: RankGroup, config: EvaluatorConfig
) -> Result:
    """Match each rank's images on that rank, then score the gathered matches on every rank."""
    epoch = select_epoch(epoch, config.selection, protocol)
    protocol = fit_to_ground_truth(
        protocol, epoch.ground_truth, is_default=config.has_default_limit
    )
    ground_truth, detections = prepare_tables(epoch.ground_truth, epoch.detections, protocol)
    ground_truth = replace(ground_truth, locate=None)
    if ranks.size == 1:
        return match_and_score(ground_truth, detections, protocol)

    def select_local[AnyTable: Table](table: AnyTable) -> AnyTable:
        return table.take(epoch.owner_ranks.take(table.image) == ranks.rank)

    def sort_by_rank[AnyTable: Table](table: AnyTable) -> AnyTable:
        return table.take(argsort_stable(epoch.owner_ranks.take(table.image)))

    parts = ranks.gather(
        lambda: match_detections(select_local(ground_truth), select_local(detections), protocol)
    )
    evidence = Evidence(sort_by_rank(ground_truth), sort_by_rank(detections), Matches.join(parts))
    return score_matches(evidence, protocol)


def build_log_metrics(
    results: Mapping[str, Result], prefix: str, per_class: bool
) -> dict[str, float]:
    """Flatten `results`. The keys of each protocol after the first include its name."""
    metrics: dict[str, float] = {}
    for index, (name, result) in enumerate(results.items()):
        metrics |= result.to_floats(f"{prefix}{name}_" if index else prefix, per_class=per_class)
    return metrics


def emit_warnings(results: Mapping[str, Result]) -> None:
    """Emit the results' warnings as Python warnings, since a logger accepts only numbers."""
    for text in dict.fromkeys(text for result in results.values() for text in result.warnings):
        warnings.warn(text, stacklevel=2)
