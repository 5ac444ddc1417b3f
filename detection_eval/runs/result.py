"""The result of a YAML run, and its table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from detection_eval._utils.text_tables import Column, TableDisplay, TextTable
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import format_count
from detection_eval.protocol.definition import Protocol
from detection_eval.protocol.fields import Scheme, format_scheme

_PROTOCOL_SCHEME_COLUMN = "own scheme"
_COUNT_COLUMN_COUNT = 8  # The columns of a `Result` from class to F1.
_TRAPEZOID = "trapezoidal area under linearly interpolated precision at 101 recall points"
_SCHEME_DEFINITIONS = {
    "approximated": "area under the precision-recall curve, without interpolation",
    "all-point": "area under the precision envelope (the maximum at each recall or above)",
    "trapezoid": f"{_TRAPEZOID}, 0 past the last recall",
    "trapezoid-ramp": f"{_TRAPEZOID}, with a linear ramp from the last recall to 1",
}


class SchemeScore(NamedTuple):
    """Average precision under one interpolation scheme.

    Attributes
    ----------
    map : float or None
        The mean over classes.
    ap : mapping of str to float or None
        AP by class name.
    """

    map: float | None
    ap: Mapping[str, float | None]


class RunRow(NamedTuple):
    """One detector under one protocol.

    Attributes
    ----------
    detector, protocol : str
        Their labels in the config.
    result : Result
        The evaluation under the protocol's own scheme.
    schemes : mapping of str to SchemeScore
        AP under each of the config's schemes, by column name.
    """

    detector: str
    protocol: str
    result: Result
    schemes: Mapping[str, SchemeScore]


class AnalysisResult(NamedTuple):
    """One analysis of one detector, or of a pair, under one protocol.

    Attributes
    ----------
    analysis : str
        The name of the function, such as "errors", or "regression" for the config's `baseline`.
    detectors : tuple of str
        One label, or those of A and B for `compare`.
    protocol : str
        The protocol's label.
    result : object
        The return value of the function.
    """

    analysis: str
    detectors: tuple[str, ...]
    protocol: str
    result: Any

    @property
    def is_gate(self) -> bool:
        """Whether this is a check against a baseline, or a `compare` with `fail_if_worse`."""
        if self.analysis == "compare":
            return bool(self.result.fail_if_worse)
        return self.analysis == "regression"

    @property
    def title(self) -> str:
        """The names of the analysis, the detectors and the protocol."""
        template = "{}" if len(self.detectors) == 1 else "A is {}, B is {}"
        return f"{self.analysis}: {template.format(*self.detectors)}, under {self.protocol}"

    def to_tables(self) -> list[TextTable]:
        """Return the tables of `result`, under `title`."""
        first, *others = self.result.to_tables()
        return [replace(first, title=[f"== {self.title} ==", *first.title]), *others]


@dataclass(frozen=True, eq=False, repr=False)
class RunResult(TableDisplay):
    """The results of a config. `run[detector, protocol]` is the `Result` of that pair of labels.

    Attributes
    ----------
    rows : tuple of RunRow
        One row for each detector and protocol.
    schemes : tuple of str or of recall points
        The interpolation schemes of the table's columns.
    analyses : tuple of AnalysisResult
        The checks against the config's `baseline`, and the results of its `analyses`.
    pictures : tuple of Path
        The report and plot files that were written.
    per_class : bool
        Whether the table has a row for each class.
    """

    rows: tuple[RunRow, ...]
    schemes: tuple[Scheme, ...]
    analyses: tuple[AnalysisResult, ...]
    pictures: tuple[Path, ...]
    per_class: bool

    def __getitem__(self, key: tuple[str, str]) -> Result:
        """Return the result for the labels of a detector and a protocol."""
        return {(row.detector, row.protocol): row.result for row in self.rows}[key]

    @cached_property
    def warnings(self) -> tuple[str, ...]:  # type: ignore[override]
        """The distinct warnings of all results, each prefixed with its detector's label."""
        results = [(row.detector, row.result) for row in self.rows]
        results += [
            (item.detectors[0], item.result) for item in self.analyses if len(item.detectors) == 1
        ]
        warnings = (f"{label}: {text}" for label, result in results for text in result.warnings)
        return tuple(dict.fromkeys(warnings))

    @property
    def passed(self) -> bool:
        """False if a gate failed, or the `check` analysis found a problem."""
        return all(item.result.passed for item in self._list_checks())

    @property
    def verdict(self) -> str | None:
        """The conclusion of all checks, or None if the config has no gate."""
        if not any(item.is_gate for item in self.analyses):
            return None
        checks = self._list_checks()
        total = format_count(len(checks), "check")
        if failed := [item.title for item in checks if not item.result.passed]:
            return f"Failed: {len(failed)} of {total} ({'; '.join(failed)})."
        return f"Passed: {len(checks)} of {total}."

    def _list_checks(self) -> list[AnalysisResult]:
        return [item for item in self.analyses if item.is_gate or item.analysis == "check"]

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-serializable values.

        Returns
        -------
        dict
            What `run --json` prints. Each item of `results` has the keys of `Result.to_dict`.
        """
        results = [
            {
                "detector": row.detector,
                "protocol_label": row.protocol,
                **row.result.to_dict(),
                "schemes": {name: score.map for name, score in row.schemes.items()},
                "ap_by_scheme": {name: dict(score.ap) for name, score in row.schemes.items()},
            }
            for row in self.rows
        ]
        analyses = [item._asdict() | {"result": item.result.to_dict()} for item in self.analyses]
        return {
            "results": results,
            "analyses": analyses,
            "pictures": list(map(str, self.pictures)),
            "passed": self.passed,
            "warnings": list(self.warnings),
        }

    def to_tables(self) -> list[TextTable]:
        """Return the table of AP values, any counts at score thresholds, and the analyses."""
        analysis_tables = (table for item in self.analyses for table in item.to_tables())
        return [self._build_ap_table(), *self._build_count_tables(), *analysis_tables]

    def _build_count_tables(self) -> list[TextTable]:
        if (thresholds := self.rows[0].result.score_thresholds) is None:
            return []
        rows: list[list[Any]] = []
        for detector, protocol, result, _ in self.rows:
            table = result.to_tables()[0]
            class_rows = table.all_rows if self.per_class else table.all_rows[-1:]
            rows += [[detector, protocol, *row[:_COUNT_COLUMN_COUNT]] for row in class_rows]
        columns = [Column("detector"), Column("protocol"), *table.columns[:_COUNT_COLUMN_COUNT]]
        title = f"Counts at {thresholds.describe()}, at each protocol's lowest IoU threshold:"
        return [TextTable(columns, rows, title=[title])]

    def _build_ap_table(self) -> TextTable:
        protocols = {row.protocol: row.result.protocol for row in self.rows}
        schemes = {format_scheme(scheme): scheme for scheme in self.schemes}
        notes = [f"{name}: {_define_scheme(scheme)}." for name, scheme in schemes.items()]
        score_columns = list(schemes)
        # A protocol's mAP is always shown, even if the config does not list its scheme.
        if any(format_scheme(protocol.scheme) not in schemes for protocol in protocols.values()):
            score_columns.append(_PROTOCOL_SCHEME_COLUMN)
            notes.append(f"{_PROTOCOL_SCHEME_COLUMN}: AP under the scheme of the row's protocol.")
        notes += _describe_protocols(protocols)
        outputs = (p if p.suffix.lower().startswith(".htm") else p.parent for p in self.pictures)
        notes += [f"Written: {path}" for path in dict.fromkeys(outputs)]

        rows: list[list[Any]] = []
        for detector, protocol, result, by_name in self.rows:
            by_name = {**by_name, _PROTOCOL_SCHEME_COLUMN: SchemeScore(result.map, result.ap)}
            scores, labels = [by_name[name] for name in score_columns], [detector, protocol]
            if self.per_class:
                classes = [name for name, ap in result.ap.items() if ap is not None]
                rows += [[*labels, name, *(s.ap[name] for s in scores)] for name in classes]
                labels.append("all")
            rows.append([*labels, *(score.map for score in scores)])

        columns = [Column("detector"), Column("protocol")]
        if self.per_class:
            columns.append(Column("class"))
        columns += [Column(name, ".4f") for name in score_columns]
        first = self.rows[0].result
        scope = f"the {first.split} split" if first.split else "all images"
        if first.selection:
            scope = f"a selection from {scope}"
        title = f"{'AP' if self.per_class else 'mAP'} on {scope} ({first.images:,} images)."
        if first.selection:
            title += f" Selection: {first.selection.describe()}."
        return TextTable(columns, rows, title=[*filter(None, [self.verdict]), title], notes=notes)


def _define_scheme(scheme: Scheme) -> str:
    if isinstance(scheme, str) and scheme in _SCHEME_DEFINITIONS:
        return _SCHEME_DEFINITIONS[scheme]
    points = "these recall points"
    if isinstance(scheme, str):
        points = f"{scheme.removesuffix('-point')} evenly spaced recall points from 0 to 1"
    return f"mean of the precision envelope at {points}"


def _describe_protocols(protocols: Mapping[str, Protocol]) -> Iterator[str]:
    """Describe each preset once, and then the overrides of each label."""
    presets = {protocol.name: Protocol.preset(protocol.name) for protocol in protocols.values()}
    for name, preset in presets.items():
        yield f"{name}: {preset.describe()}."
    for label, protocol in protocols.items():
        if fields := protocol.get_changes(presets[protocol.name]):
            overrides = "; ".join(map(protocol.describe_field, fields))
            yield f"{label} is {protocol.name}, but {overrides}."
        elif label != protocol.name:
            yield f"{label} is {protocol.name}."
