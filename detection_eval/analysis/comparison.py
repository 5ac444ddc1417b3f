"""`compare` and `interval`: confidence intervals for mAP and for a difference in mAP."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval._utils.text_tables import Column, MetricText, TableDisplay, TextTable
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_count, format_option
from detection_eval.protocol.fields import parse_boolean

from .curves import count_outcomes_by_image, find_default_threshold, select_largest
from .inputs import (
    align_results,
    evaluate_sources,
    format_title,
    require_map,
    resolve_result,
    validate_integer,
)
from .resampling import (
    MIN_RELIABLE_IMAGE_COUNT,
    compute_bounds,
    compute_margins,
    compute_resampled_ap,
    estimate_bias,
    validate_resampling,
)

_COVERAGE_HINT = (
    f" To compare on the images that both cover, set {format_option('skip_undetected_images')}."
)


class Estimate(NamedTuple):
    """A point estimate `value`, and its confidence interval from `low` to `high`."""

    value: float
    low: float
    high: float


class ImageChange(NamedTuple):
    """One image's FP + FN for each detector, at that detector's best-F1 threshold.

    Attributes
    ----------
    image : str
        The image's name.
    errors_a, errors_b : int
        The error counts of detectors A and B.
    image_index : int
        The image's index in `a.evidence.truth.images`.
    """

    image: str
    errors_a: int
    errors_b: int
    image_index: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Estimates(TableDisplay):
    overall: Estimate
    per_class: Mapping[str, Estimate]
    confidence: float
    resamples: int
    seed: int
    warnings: tuple[str, ...]

    @property
    def interval(self) -> tuple[float, float]:
        """The lower and upper bound of the confidence interval of `overall`."""
        return self.overall.low, self.overall.high

    def _build_dict(self, result: Result, content: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "protocol": result.protocol.to_dict(),
            "selection": result.selection.to_dict() if result.selection else None,
            **content,
            "interval": list(self.interval),
            "confidence": self.confidence,
            "resamples": self.resamples,
            "seed": self.seed,
            "warnings": list(self.warnings),
        }

    def _format_level(self) -> str:
        return f"{self.confidence * 100:g}% interval"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Interval(_Estimates):
    """One detector's mAP and per-class AP, with confidence intervals.

    Attributes
    ----------
    result : Result
        The underlying evaluation.
    overall : Estimate
        The mAP.
    per_class : mapping of str to Estimate
        The AP of each class for which it is defined.
    confidence : float
        The confidence level.
    resamples, seed : int
        The parameters of the resampling.
    warnings : tuple of str
        Reasons why a correct number may be surprising.
    """

    result: Result

    @property
    def map(self) -> float:
        """The mean average precision."""
        return self.overall.value

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        classes = {
            name: {"ap": ap, "interval": bounds} for name, (ap, *bounds) in self.per_class.items()
        }
        return self._build_dict(self.result, {"map": self.map, "classes": classes})

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""
        value, low, high = self.overall
        return [
            TextTable(
                [
                    Column("class"),
                    Column("AP", ".4f", is_primary=True),
                    *(Column(bound, ".4f") for bound in ("low", "high")),
                ],
                [(name, *estimate) for name, estimate in self.per_class.items()],
                total=("all", *self.overall),
                title=[format_title(self.result)],
                notes=[
                    MetricText.from_template(
                        t"mAP {value:.4f}, {self._format_level()} {low:.4f} to {high:.4f}, "
                        t"from {format_count(self.result.images, 'image')}."
                    )
                ],
            )
        ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(_Estimates):
    """A paired comparison of two detectors on the same images.

    Attributes
    ----------
    a, b : Result
        The two evaluations.
    overall : Estimate
        The mAP of B minus that of A.
    per_class : mapping of str to Estimate
        The same difference in AP, for each class for which it is defined.
    changed_images : tuple of ImageChange
        The images with the largest change in the number of errors.
    coverage_mismatch : str or None
        Why there is no verdict, if one detector appears to have skipped images.
    fail_if_worse : bool
        Whether the comparison is a gate, whose `verdict` starts with `Passed:` or `Failed:`.
    confidence : float
        The confidence level.
    resamples, seed : int
        The parameters of the resampling.
    warnings : tuple of str
        Reasons why a correct number may be surprising.
    """

    a: Result
    b: Result
    changed_images: tuple[ImageChange, ...]
    coverage_mismatch: str | None
    fail_if_worse: bool

    @property
    def passed(self) -> bool:
        """False if B is significantly worse than A, or if the verdict is withheld."""
        return self.better != "a" and not self.coverage_mismatch

    @property
    def difference(self) -> float:
        """The mAP of B minus that of A."""
        return self.overall.value

    @property
    def better(self) -> str | None:
        """The better detector, "a" or "b". None if the interval contains 0 or coverage differs."""
        return self.select_better(self.overall)

    def select_better(self, difference: Estimate) -> str | None:
        """Return `a` or `b` if the interval of `difference` excludes 0, given equal coverage."""
        if self.coverage_mismatch:
            return None
        return "b" if difference.low > 0 else "a" if difference.high < 0 else None

    @property
    def verdict(self) -> str:
        """The conclusion as a sentence."""
        value, low, high = self.overall
        conclusion = f"{self.better.upper()} is better" if self.better else "No clear difference"
        if self.coverage_mismatch:
            conclusion = f"No verdict, because {self.coverage_mismatch}"
        if self.fail_if_worse:
            conclusion = f"{'Passed' if self.passed else 'Failed'}: {conclusion}"
        hint = _COVERAGE_HINT if self.coverage_mismatch else ""
        return MetricText.from_template(
            t"{conclusion}: mAP(B) - mAP(A) is {value:+.4f}, {self._format_level()} "
            t"{low:+.4f} to {high:+.4f}, from {format_count(self.a.images, 'image')}.{hint}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        a, b = self.a.ap, self.b.ap
        content = {
            "map_a": self.a.map,
            "map_b": self.b.map,
            "difference": self.difference,
            "better": self.better,
            "passed": self.passed,
            "verdict": self.verdict,
            "classes": {
                name: {"ap_a": a[name], "ap_b": b[name], "difference": value, "interval": bounds}
                for name, (value, *bounds) in self.per_class.items()
            },
            "changed_images": [
                {"image": image, "errors_a": errors_a, "errors_b": errors_b}
                for image, errors_a, errors_b, _ in self.changed_images
            ],
        }
        return self._build_dict(self.a, content)

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""

        def get_fields(estimate: Estimate) -> tuple[Any, ...]:
            return *estimate, (self.select_better(estimate) or "").upper()

        a, b = self.a.ap, self.b.ap
        sources = [result.evidence.detections.source for result in (self.a, self.b)]
        title = [*([self.verdict] if self.fail_if_worse else []), format_title(self.a)]
        if sources[0] != sources[1]:
            title.append(f"A is {sources[0]}, B is {sources[1]}.")
        columns = [Column("class"), Column("A", ".4f"), Column("B", ".4f")]
        columns += [
            Column(name, "+.4f", is_primary=name == "B - A") for name in ("B - A", "low", "high")
        ]
        classes = TextTable(
            [*columns, Column("better")],
            [(name, a[name], b[name], *get_fields(each)) for name, each in self.per_class.items()],
            total=("all", self.a.map, self.b.map, *get_fields(self.overall)),
            title=title,
        )
        images = TextTable(
            [Column("image"), Column("A", ",d"), Column("B", ",d"), Column("B - A", "+,d")],
            [(image, a, b, b - a) for image, a, b, _ in self.changed_images],
            title=[
                "The images whose errors (FP + FN, each at its best-F1 threshold) changed most:"
            ],
        )
        *earlier, last = [classes, images] if self.changed_images else [classes]
        return [*earlier, replace(last, notes=[] if self.fail_if_worse else [self.verdict])]


def describe_coverage_mismatch(a: Result, b: Result) -> str | None:
    """Describe skipped images, with which the difference would measure coverage, not accuracy."""
    ground_truth = a.evidence.truth
    for name, result, other in (("A", a, b), ("B", b, a)):
        if result.skipped_image_count:
            covered_by_other = np.intersect1d(ground_truth.image, other.evidence.detections.image)
            missing = np.setdiff1d(covered_by_other, result.evidence.detections.image)
            # Where both runs skip the same images, only ordinary false negatives remain.
            if 2 * len(missing) > result.skipped_image_count or not other.skipped_image_count:
                image_count = format_count(result.skipped_image_count, "image")
                return f"{name} has no detections in {image_count} and seems to have skipped them"
    return None


@document_options(EvaluateOptions)
def compare(
    truth: GroundTruthSource | Result,
    a: DetectionSource | Result,
    b: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    confidence: float = 0.95,
    resamples: int = 200,
    seed: int = 0,
    top: int = 10,
    fail_if_worse: bool = False,
    **options: Unpack[EvaluateOptions],
) -> Comparison:
    """Test whether two detectors differ in mAP, with a paired confidence interval.

    Call it as `compare(truth, a, b)` or as `compare(result_a, result_b)`. Both detectors are
    evaluated on the same random half-samples of the images.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or the `Result` of detector A.
    a : path, Detections, loaded data or Result
        The detections of detector A, or the `Result` of detector B.
    b : path, Detections or loaded data, optional
        The detections of detector B. Omit them if the first two arguments are results.
    protocol : str or Protocol, optional
        Default: the protocol of the results, or that of the ground truth's format.
    confidence : float, default 0.95
        The confidence level, in (0, 1).
    resamples : int, default 200
        The number of random half-samples of the images, at least 20.
    seed : int, default 0
        The seed of the random sampling.
    top : int, default 10
        The maximum length of `changed_images`.
    fail_if_worse : bool, default False
        Whether to report `passed` first. The command and a config then exit with status 1 unless
        it is true; this function raises no exception.
    **options

    Returns
    -------
    Comparison
        Estimates of B minus A.

    Raises
    ------
    InputError
        If an input or option is invalid, mAP is undefined, or the results differ in ground truth
        or protocol.

    Examples
    --------
    >>> import detection_eval as de
    >>> paths = ["datasets/shapes/results/careful", "datasets/shapes/results/eager"]
    >>> comparison = de.compare("datasets/shapes", *paths)
    >>> [round(bound, 2) for bound in comparison.interval], comparison.better
    ([-0.07, 0.16], None)
    """
    parameters = validate_resampling(confidence, resamples, seed)
    top = validate_integer("top", top)
    try:
        fail_if_worse = parse_boolean(fail_if_worse)
    except InputError as error:
        raise InputError(f"{format_option('fail_if_worse')}: {error}") from None
    if b is None:
        results = align_results([truth, a], protocol, options)
    else:
        results = evaluate_sources(truth, [a, b], protocol, options)
    errors_a, errors_b = (
        np.add(*count_outcomes_by_image(result, find_default_threshold(result))[1:])
        for result in results
    )
    images = results[0].evidence.truth.images
    changed_images = tuple(
        ImageChange(images.get_name(index), int(errors_a[index]), int(errors_b[index]), index)
        for index in select_largest(np.abs(errors_b - errors_a), top)
    )
    return Comparison(
        a=results[0],
        b=results[1],
        changed_images=changed_images,
        coverage_mismatch=describe_coverage_mismatch(*results),
        fail_if_worse=fail_if_worse,
        **_compute_estimates(results, *parameters),
    )


@document_options(EvaluateOptions)
def interval(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    confidence: float = 0.95,
    resamples: int = 200,
    seed: int = 0,
    **options: Unpack[EvaluateOptions],
) -> Interval:
    """Estimate confidence intervals for mAP and per-class AP by subsampling images.

    The intervals are Student's t intervals, widened by an estimate of AP's small-sample bias. They
    assume independent images, and do not cover the variance between training runs.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or a `Result`, which also provides the detections.
    detections : path, Detections or loaded data, optional
        The detections as in `evaluate`. Omit them if `truth` is a `Result`.
    protocol : str or Protocol, optional
        Default: the protocol of the `Result`, or that of the ground truth's format.
    confidence : float, default 0.95
        The confidence level, in (0, 1).
    resamples : int, default 200
        The number of random half-samples of the images, at least 20.
    seed : int, default 0
        The seed of the random sampling.
    **options

    Returns
    -------
    Interval

    Raises
    ------
    InputError
        If an input or option is invalid, or mAP is undefined.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/careful")
    >>> [round(bound, 2) for bound in de.interval(result).interval]
    [0.62, 0.77]
    """
    parameters = validate_resampling(confidence, resamples, seed)
    result = resolve_result(truth, detections, protocol, options)
    return Interval(result=result, **_compute_estimates([result], *parameters))


def _compute_estimates(
    results: Sequence[Result], confidence: float, resamples: int, seed: int
) -> dict[str, Any]:
    """Compute the fields of `_Estimates`, for one result's AP or for the difference of two."""
    first, is_paired = results[0], len(results) == 2
    ap: Floats = np.array([[*each.ap.values(), require_map(each)] for each in results], float)
    resampled_ap = compute_resampled_ap(results, resamples, seed)
    values, resampled = (
        array[1] - array[0] if is_paired else array[0] for array in (ap, resampled_ap)
    )
    margin = compute_margins(first, resampled, confidence)
    bounds = compute_bounds(values, margin, None if is_paired else estimate_bias(first, resampled))
    *estimates, overall = map(Estimate._make, np.column_stack([values, *bounds]).tolist())
    warnings = [warning for result in results for warning in result.warnings]
    if first.images < MIN_RELIABLE_IMAGE_COUNT:
        image_count = format_count(first.images, "image")
        warnings.append(f"With only {image_count}, the confidence interval is approximate.")
    per_class = zip(first.classes, estimates, strict=True)
    return {
        "overall": overall,
        "per_class": frozendict(
            (name, each) for name, each in per_class if not np.isnan(each.value)
        ),
        "confidence": confidence,
        "resamples": resamples,
        "seed": seed,
        "warnings": tuple(dict.fromkeys(warnings)),
    }
