"""`check_regression`: gate a result on its drop in mAP and per-class AP from a baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from detection_eval._utils.text_tables import Column, TableDisplay, TextTable
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import (
    InputError,
    format_count,
    format_list,
    format_option,
    format_value,
)
from detection_eval.protocol.fields import parse_number

from .baseline import Baseline, BaselineSource, check_comparable, describe_source, read_baselines
from .inputs import format_title

# Absorbs float rounding: 0.8 - 0.7 exceeds 0.1 by 1e-16, and a cluster sums in another order.
_TOLERANCE = 1e-12
# A limit from here on that also exceeds the baseline's score was meant in percentage points. A
# lower one is an ordinary limit on a baseline that is still close to 0.
_MIN_POINTS_LIMIT = 0.1


class DropLimits(NamedTuple):
    """The largest allowed absolute drop in mAP and in one class's AP. None is no limit."""

    max_drop: float | None
    max_class_drop: float | None


class ScoreChange(NamedTuple):
    """A score in the baseline and in the current result.

    Attributes
    ----------
    baseline : float
        The earlier score.
    current : float or None
        The current score, or None if it is undefined.
    limit : float or None
        The largest allowed drop, or None if this score is not gated.
    """

    baseline: float
    current: float | None
    limit: float | None = None

    @property
    def change(self) -> float | None:
        """The current score minus the baseline's."""
        return None if self.current is None else self.current - self.baseline

    @property
    def passed(self) -> bool:
        """False if the score is undefined, or dropped by more than `limit`."""
        if self.change is None:
            return False
        return self.limit is None or -self.change <= self.limit + _TOLERANCE


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(TableDisplay):
    """A result's changes from a baseline. It is true if the gate passed, so `assert` works.

    Attributes
    ----------
    result : Result
        The current evaluation.
    overall : ScoreChange
        The mAP.
    per_class : mapping of str to ScoreChange
        The AP of each class with objects, the largest drop first.
    metrics : mapping of str to ScoreChange
        The other `metrics` that both evaluations define. They are not gated.
    limits : DropLimits
        `max_drop` and `max_class_drop`, as applied.
    fail_under : float or None
        The command's `--fail-under`: a minimum for mAP, whatever the baseline.
    warnings : tuple of str
        Those of `result`.
    """

    result: Result
    overall: ScoreChange
    per_class: Mapping[str, ScoreChange]
    metrics: Mapping[str, ScoreChange]
    limits: DropLimits
    fail_under: float | None = None
    warnings: tuple[str, ...]

    def __bool__(self) -> bool:
        """Return `passed`."""
        return self.passed

    @property
    def failed_classes(self) -> tuple[str, ...]:
        """The classes whose AP dropped by more than `max_class_drop`, the largest drop first."""
        return tuple(name for name, ap in self.per_class.items() if not ap.passed)

    @property
    def passed(self) -> bool:
        """Whether mAP is defined and no drop exceeds its limit."""
        return self.overall.passed and not self.failed_classes and not self._is_under_minimum

    @property
    def _is_under_minimum(self) -> bool:
        return self.fail_under is not None and (self.overall.current or 0) < self.fail_under

    @property
    def verdict(self) -> str:
        """The conclusion, which starts with `Passed:` or `Failed:`."""
        sentences = [f"{'Passed' if self.passed else 'Failed'}: {_describe_map(self.overall)}."]
        if self._is_under_minimum:
            sentences.append(f"mAP is below the minimum of {self.fail_under:g}.")
        if (limit := self.limits.max_class_drop) is not None:
            failed = self.failed_classes
            subject = format_count(len(failed), "class") if failed else "No class"
            names = f": {format_list(failed)}" if failed else ""
            sentences.append(f"{subject} dropped by more than {_format_limit(limit)}{names}.")
        scores = self.result.scores  # Unlike `per_class`, these counts ignore `score`.
        totals = scores.true_positives[0, 0] + scores.false_positives[0, 0]
        counts = dict(zip(self.result.classes, totals.tolist(), strict=True))
        undetected = [
            name for name, ap in self.per_class.items() if ap.baseline and not counts[name]
        ]
        if undetected:
            subject = format_count(len(undetected), "class")
            sentences.append(f"No detections remain for {subject}: {format_list(undetected)}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints.

        Returns
        -------
        dict
            The keys of `Result.to_dict`, so that it can be the next baseline, and `regression`.
        """
        content = self.result.to_dict()
        warnings = content.pop("warnings")
        regression = {
            "passed": self.passed,
            "verdict": self.verdict,
            **self.limits._asdict(),
            "map": _convert_change(self.overall),
            "classes": {name: _convert_change(ap) for name, ap in self.per_class.items()},
        }
        return content | {"regression": regression, "warnings": warnings}

    def to_tables(self) -> list[TextTable]:
        """Return the class table under the verdict, then any other metrics and counts."""

        def get_fields(score: ScoreChange) -> tuple[Any, ...]:
            status = "" if score.passed else "failed"
            return score.baseline, score.current, score.change, status

        objects = {name: row.objects for name, row in self.result.per_class.items()}
        baseline, change = Column("baseline", ".4f"), Column("change", "+.4f", is_primary=True)
        columns = [Column("class"), Column("objects", ",d"), baseline, Column("AP", ".4f"), change]
        classes = TextTable(
            [*columns, Column("status")],
            [(name, objects[name], *get_fields(ap)) for name, ap in self.per_class.items()],
            total=("all", sum(objects.values()), *get_fields(self.overall)),
            title=[self.verdict, format_title(self.result)],
        )
        metrics = TextTable(
            [Column("metric"), baseline, Column("value", ".4f"), change],
            [(name, *get_fields(score)[:-1]) for name, score in self.metrics.items()],
        )
        tables = [classes, metrics] if len(self.metrics) > 1 else [classes]
        if self.result.score_thresholds is not None:
            tables.append(replace(self.result.to_tables()[0], title=["Not gated:"]))
        return tables


def check_regression(
    result: Result,
    baseline: BaselineSource,
    *,
    max_drop: float | None = None,
    max_class_drop: float | None = None,
) -> Regression:
    """Check whether mAP, or the AP of a class, dropped from a baseline by more than a limit.

    With neither limit, any drop in mAP fails. A drop equal to its limit passes.

    Parameters
    ----------
    result : Result
        The current evaluation.
    baseline : path, Result or dict
        The earlier evaluation: the JSON that `evaluate` wrote, a `Result`, or its `to_dict()`.
    max_drop : float, optional
        The largest allowed absolute drop in mAP, as a ratio: 0.01 is one point.
    max_class_drop : float, optional
        The largest allowed absolute drop in the AP of any class with objects.

    Returns
    -------
    Regression
        `passed`, the `verdict` and every change. A regression raises no exception.

    Raises
    ------
    InputError
        If the baseline is invalid or has another ground truth, selection or protocol, or if the
        limits are invalid or so high that the check cannot fail.

    Examples
    --------
    >>> import detection_eval as de
    >>> old = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> new = de.evaluate("datasets/shapes", "datasets/shapes/results/careful")
    >>> regression = de.check_regression(new, old, max_drop=0.01)
    >>> regression.passed, round(regression.overall.change, 4)
    (False, -0.0451)
    """
    if not isinstance(result, Result):
        raise InputError(f"result is {format_value(result)}; expected the Result of `evaluate`")
    limits = parse_limits(max_drop, max_class_drop)
    return compute_regression(result, read_baseline(baseline), limits, describe_source(baseline))


def read_baseline(source: BaselineSource) -> Baseline:
    """Read a baseline that holds exactly one result."""
    first, *others = read_baselines(source)
    if others:
        raise InputError(
            f"{describe_source(source)} holds {len(others) + 1} results of `run`; set it as "
            "`baseline` in a config, or write one result with `evaluate GT PRED -o scores.json`"
        )
    return first


def parse_limit(name: str, value: object) -> float:
    """Parse the option `name` as an absolute drop from 0 to 1."""
    try:
        if 0 <= (limit := parse_number(value)) <= 1:
            return limit
    except InputError:
        pass
    raise InputError(
        f"{format_option(name)} is {format_value(value)}; expected an absolute drop from 0 to 1, "
        "not a percentage: 0.01 is one point"
    )


def parse_limits(max_drop: object, max_class_drop: object) -> DropLimits:
    """Parse both limits. If neither is set, mAP must not drop at all."""
    if max_drop is None and max_class_drop is None:
        return DropLimits(0.0, None)
    values = zip(DropLimits._fields, (max_drop, max_class_drop), strict=True)
    return DropLimits(*(None if v is None else parse_limit(name, v) for name, v in values))


def compute_regression(
    result: Result, baseline: Baseline, limits: DropLimits, description: str
) -> Regression:
    """Compare `result` with `baseline`, which `description` names in errors."""
    check_comparable(result, baseline, description)
    baseline_ap = {name: row.ap for name, row in baseline.classes.items() if row.objects}
    defined_ap = {name: value for name, value in baseline_ap.items() if value is not None}
    if baseline.map is None or not defined_ap or len(defined_ap) < len(baseline_ap):
        raise InputError(f"{description} has an undefined mAP or AP, so no drop can be measured")

    ap, metrics = result.ap, result.metrics
    overall = ScoreChange(baseline.map, result.map, limits.max_drop)
    per_class = {
        name: ScoreChange(value, ap[name], limits.max_class_drop)
        for name, value in defined_ap.items()
    }
    _reject_ineffective_limits([overall, *per_class.values()], limits)
    return Regression(
        result=result,
        overall=overall,
        per_class=frozendict(sorted(per_class.items(), key=lambda item: item[1].change or 0)),
        metrics=frozendict(
            (name, ScoreChange(value, metrics[name]))
            for name, value in baseline.metrics.items()
            if name != "map" and value is not None and metrics.get(name) is not None
        ),
        limits=limits,
        warnings=result.warnings,
    )


def _reject_ineffective_limits(scores: list[ScoreChange], limits: DropLimits) -> None:
    """Raise if a detector without any detection would pass."""
    if all(s.limit is None or s.limit >= max(s.baseline, _MIN_POINTS_LIMIT) for s in scores):
        name, limit = next(item for item in limits._asdict().items() if item[1] is not None)
        raise InputError(
            f"{format_option(name)} is {limit:g}, which even a drop to 0 would pass; the limit "
            f"is a ratio, so write {limit / 100:g} for {limit:g} percentage points"
        )


def _describe_map(score: ScoreChange) -> str:
    if score.change is None:
        return f"mAP is undefined, and {score.baseline:.4f} in the baseline"
    if abs(score.change) <= _TOLERANCE:
        text = f"mAP is unchanged at {score.baseline:.4f}"
    else:
        amount = f"{abs(score.change):.4f}"
        # Rounding must not hide the change, or put it on the other side of the limit.
        if float(amount) == 0 or abs(float(amount) - (score.limit or 0)) < 1e-4:
            amount = f"{abs(score.change):.12g}"
        verb = "rose" if score.change > 0 else "dropped"
        text = f"mAP {verb} by {amount}, from {score.baseline:.4f} to {score.current:.4f}"
    if score.limit is None:
        return text
    return f"{text}; the allowed drop is {_format_limit(score.limit)}"


def _format_limit(limit: float) -> str:
    points = f"{limit * 100:g}"
    return f"{limit:g} ({points} point{'s' * (points != '1')})" if limit else "0"


def _convert_change(score: ScoreChange) -> dict[str, Any]:
    return {key: getattr(score, key) for key in ("baseline", "current", "change", "passed")}
