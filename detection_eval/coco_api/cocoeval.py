"""`COCOeval`, which runs on the engine unless one of its steps is overridden."""

import time
from collections import defaultdict
from contextlib import suppress
from copy import copy, deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from detection_eval.exceptions import InputError
lazy from detection_eval.evaluation.result import Result

from .accumulation import accumulate_matches
from .coco import get_header
from .entries import ZERO_ID_SUBSTITUTE, Entry, collect_matches, create_entries
from .groups import GroupMatches
from .matching import MERGED_CATEGORY_ID, Evaluation, evaluate_params
from .preparation import AnnotationGroups, group_annotations
from .reference import ReferenceCOCOeval, is_overridden
from .summary import print_summary
lazy from .result import build_result, restore_box_tables

_STEPS = ("_prepare", "computeIoU", "computeOks", "evaluateImg")
_LAZY_ATTRIBUTES = ("evalImgs", "ious", "_gts", "_dts", "_annotation_groups", "_result")


class _Run(NamedTuple):
    """The last `evaluate` call that ran on the engine."""

    evaluation: Evaluation
    coco_gt: Any
    coco_dt: Any
    params: Any


class COCOeval(ReferenceCOCOeval):  # type: ignore[misc]
    """A subclass of `pycocotools.cocoeval.COCOeval` with the same numbers, computed on arrays.

    `evalImgs` and `ious` are built when they are first read. pycocotools' own code runs if
    `_prepare`, `computeIoU`, `computeOks` or `evaluateImg` is overridden or called directly, and
    accumulates an `evalImgs` whose entries were edited.

    Parameters
    ----------
    cocoGt, cocoDt : COCO, optional
        The ground truth and the detections, of this package's class or pycocotools'.
    iouType : {"segm", "bbox", "keypoints"}
        The geometry to compare.

    Attributes
    ----------
    params : Params
        The images, categories, thresholds, area ranges and detection limits.
    eval : dict
        After `accumulate`: `precision`, `recall` and `scores`, with -1 where undefined.
    stats : ndarray
        After `summarize`: the values of the printed lines.

    Examples
    --------
    >>> import contextlib, io
    >>> from detection_eval.coco_api import COCO
    >>> box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 10, 10]}
    >>> ground_truth = COCO()
    >>> ground_truth.dataset = {
    ...     "images": [{"id": 1}],
    ...     "categories": [{"id": 1, "name": "cat"}],
    ...     "annotations": [box | {"id": 1, "area": 100, "iscrowd": 0}],
    ... }
    >>> with contextlib.redirect_stdout(io.StringIO()):
    ...     ground_truth.createIndex()
    ...     detections = ground_truth.loadRes([box | {"bbox": [0, 0, 10, 7.2], "score": 0.9}])
    ...     evaluation = COCOeval(ground_truth, detections, "bbox")
    ...     evaluation.evaluate()
    ...     evaluation.accumulate()
    ...     evaluation.summarize()
    >>> evaluation.stats[:3].round(3).tolist(), evaluation.result.map
    ([0.5, 1.0, 0.0], 0.5)
    """

    _run: _Run | None = None

    def evaluate(self) -> None:
        """Match the detections of `params.imgIds` and `params.catIds`."""
        start, params, evaluation = time.perf_counter(), self.params, None
        self._run = None
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
        if not self._has_overridden_step():
            params.imgIds = list(np.unique(params.imgIds))
            if params.useCats:
                params.catIds = list(np.unique(params.catIds))
            params.maxDets = sorted(params.maxDets)
            # pycocotools evaluates the input that the engine rejects, or raises its own error.
            with suppress(InputError):
                evaluation = evaluate_params(self.cocoGt, self.cocoDt, params)
        if evaluation is None:
            super().evaluate()
            return
        for name in _LAZY_ATTRIBUTES:
            self.__dict__.pop(name, None)
        self._run = _Run(evaluation, self.cocoGt, self.cocoDt, _copy_params(params))
        self._paramsEval = _copy_params(params)
        self.eval: dict[str, Any] = {}
        print("Running per image evaluation...")
        if params.useSegm is not None:
            print(f"useSegm (deprecated) is not None. Running {params.iouType} evaluation")
        print(f"Evaluate annotation type *{params.iouType}*")
        print(f"DONE (t={time.perf_counter() - start:0.2f}s).")

    def accumulate(self, p: Any = None) -> None:
        """Compute `eval` from `evalImgs`, under the parameters `p` or else `params`."""
        start, params = time.perf_counter(), self.params if p is None else p
        if (matches := self._find_matches(params)) is None:
            super().accumulate(p)
            return
        print("Accumulating evaluation results...")
        if not params.useCats:
            params.catIds = [MERGED_CATEGORY_ID]
        recalls = np.asarray(params.recThrs, np.float64)
        arrays = accumulate_matches(matches, len(params.catIds), recalls, params.maxDets)
        self.eval = {
            "params": params,
            "counts": list(arrays["precision"].shape),
            "date": time.strftime("%Y-%m-%d %H:%M:%S"),
            **arrays,
        }
        print(f"DONE (t={time.perf_counter() - start:0.2f}s).")

    def summarize(self) -> None:
        """Print the standard metrics, and store them in `stats`."""
        if not self.eval:
            raise RuntimeError("Please run accumulate() first")
        self.stats = print_summary(self.eval, self.params)

    @property
    def result(self) -> Result:
        """The `Result` of the current `evalImgs`, for reports and analyses.

        Raises
        ------
        InputError
            If `evaluate` has not run on the engine, an entry of `evalImgs` was edited, or
            `evalImgs` merges several batches of masks or keypoints.
        """
        if self._run is not None and self._has_original_entries():
            return self._result
        params = self._paramsEval
        if (matches := self._find_matches(params)) is None:
            raise InputError(
                "result requires an evaluate() call with no overridden step and with finite "
                "input, and no edit to an entry of evalImgs"
            )
        if (protocol := matches.bit_layout.protocol).geometry != "box":
            raise InputError(
                f"with iouType={params.iouType!r}, result is not available for merged evalImgs. "
                "Pass all detections to one COCOeval, or use detection_eval.Evaluator"
            )
        return build_result(*restore_box_tables(matches), protocol, params, get_header(self.cocoGt))

    @cached_property
    def _result(self) -> Result:
        (ground_truth, detections, batch), coco_gt, _, params = self._get_run()
        protocol = batch.matches.bit_layout.protocol
        return build_result(ground_truth, detections, protocol, params, get_header(coco_gt))

    @cached_property
    def evalImgs(self) -> Any:
        """The matches of each category, area range and image, in pycocotools' layout."""
        return create_entries(self._get_run().evaluation.batch)

    @cached_property
    def ious(self) -> Any:
        """The overlaps of each (image id, category id), in shape (detections, objects)."""
        return self._get_run().evaluation.compute_ious()

    @cached_property
    def _annotation_groups(self) -> tuple[AnnotationGroups, AnnotationGroups]:
        run = self._get_run()
        return group_annotations(run.coco_gt, run.coco_dt, run.params)

    @cached_property
    def _gts(self) -> AnnotationGroups:
        return self._annotation_groups[0]

    @cached_property
    def _dts(self) -> AnnotationGroups:
        return self._annotation_groups[1]

    def _prepare(self) -> None:
        if is_overridden(super(), "_prepare"):  # A mixin, or a monkeypatch of pycocotools.
            super()._prepare()
        else:
            self._gts, self._dts = group_annotations(self.cocoGt, self.cocoDt, self.params)
            self.evalImgs, self.eval = defaultdict(list), {}

    def evaluateImg(self, imgId: Any, catId: Any, aRng: Any, maxDet: int) -> Any:
        """Match one category in one image with pycocotools' code."""
        entry = super().evaluateImg(imgId, catId, aRng, maxDet)
        for key in ("gtIds", "dtIds") if entry else ():
            if ZERO_ID_SUBSTITUTE in entry.get(key, ()):
                entry[key] = [0 if value == ZERO_ID_SUBSTITUTE else value for value in entry[key]]
        return entry

    def _get_run(self) -> _Run:
        if self._run is None:
            raise AttributeError("evaluate() has not been called")
        return self._run

    def _has_overridden_step(self) -> bool:
        return (
            is_overridden(self, *_STEPS)
            or is_overridden(super(), "evaluate", *_STEPS)
            or is_overridden(self.cocoGt, "annToRLE")
            or is_overridden(self.cocoDt, "annToRLE")
        )

    def _has_original_entries(self) -> bool:
        if "evalImgs" not in vars(self):
            return True
        originals = create_entries(self._get_run().evaluation.batch)
        return len(self.evalImgs) == len(originals) and all(
            entry is None
            if original is None
            else isinstance(entry, Entry)
            and (entry.batch, entry.code) == (original.batch, original.code)
            and not entry.is_modified()
            for entry, original in zip(self.evalImgs, originals, strict=True)
        )

    def _find_matches(self, params: Any) -> GroupMatches | None:
        """Return the matches in `evalImgs`, or None if only pycocotools can accumulate them."""
        evaluated = self._paramsEval
        if not evaluated or is_overridden(super(), "accumulate"):
            return None
        fields = ("useCats", "imgIds", "areaRng", *(["catIds"] if params.useCats else []))
        if not (
            all(np.array_equal(getattr(params, key), getattr(evaluated, key)) for key in fields)
            and params.useCats in (0, 1)
            and set(params.maxDets) <= set(evaluated.maxDets)
            and min(params.maxDets, default=0) > 0
            and (np.diff(params.recThrs) >= 0).all()
        ):
            return None
        shape = len(params.catIds) if params.useCats else 1, len(params.areaRng), len(params.imgIds)
        batch = None if "evalImgs" in vars(self) else self._get_run().evaluation.batch
        if batch and batch.shape == shape:
            matches: GroupMatches | None = batch.matches
        else:
            matches = collect_matches(self.evalImgs, shape)
        return (
            matches if matches and len(matches.threshold_indices) == len(params.iouThrs) else None
        )


def _copy_params(params: Any) -> Any:
    """Copy deeply, except for the ids, which are many and immutable."""
    ids = (params.imgIds, params.catIds)
    return deepcopy(params, {id(values): copy(values) for values in ids})
