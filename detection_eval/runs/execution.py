"""Execute a config, reading each file once and matching once for each set of matching fields."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from detection_eval._utils.files import PathLike
from detection_eval._utils.progress import track_progress
from detection_eval.api import evaluate
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.engine.matching import get_matching_protocol
from detection_eval.engine.scores import REPORTED_SCHEMES
from detection_eval.evaluation.inputs import Inputs, load_inputs, read_inputs
from detection_eval.evaluation.options import SELECTION_OPTIONS
from detection_eval.evaluation.pipeline import evaluate_tables, score_matches
from detection_eval.evaluation.result import Evidence, Result
from detection_eval.protocol.definition import Protocol
from detection_eval.protocol.fields import format_scheme
lazy from detection_eval.analysis.slice_keys import parse_keys
lazy from detection_eval.cluster import connect_cluster

from .config import ProtocolSpec, RunConfig, read_config
from .entries import locate_errors
from .gate import run_gate
from .result import RunResult, RunRow, SchemeScore
from .steps import check_outputs, run_analysis, write_artifacts

type _Evaluate = Callable[[str, ProtocolSpec], Result]
"""Evaluates the detector of a label under a protocol."""


def run(config: PathLike) -> RunResult:
    """Evaluate every detector of a YAML config under each of its protocols and schemes.

    Parameters
    ----------
    config : path
        A YAML file with the keys that docs/configs.md lists. Its paths are relative to its
        directory.

    Returns
    -------
    RunResult
        One row for each detector and protocol, and the results of the config's analyses.

    Raises
    ------
    InputError
        If the config or an input is invalid. Keys and paths are validated before any data is
        read, and the message names the line. Also if the config's `baseline` is not comparable.

    Examples
    --------
    >>> result = run("configs/compare_interpolation.yaml")
    >>> [(row.detector, row.protocol) for row in result.rows[:2]]
    [('careful', 'voc'), ('careful', 'strict')]
    >>> result["careful", "strict"].protocol.iou
    (0.75,)
    """
    return execute_config(read_config(config))


def execute_config(config: RunConfig) -> RunResult:
    """Run the evaluations of `config`, and then its analyses, plots and reports."""
    for step in (*config.analyses, *config.artifacts):
        check_outputs(step, list(config.detectors), list(config.protocols))
    if config.cluster is None:
        rows = _compute_rows(config, _create_local_evaluator(config))
    else:
        with connect_cluster(config.cluster) as client:
            rows = _compute_rows(config, partial(_evaluate_on_cluster, client, config))
    analyses = [] if config.gate is None else [run_gate(config.gate, row) for row in rows]
    analyses += [result for step in config.analyses for result in run_analysis(step, rows)]
    images = config.options.get("images")
    paths = [
        path
        for step in config.artifacts
        for path in write_artifacts(step, rows, config.path, images, config.schemes)
    ]
    schemes = config.schemes or REPORTED_SCHEMES
    return RunResult(tuple(rows), schemes, tuple(analyses), tuple(paths), config.per_class)


def _compute_rows(config: RunConfig, evaluate_detector: _Evaluate) -> list[RunRow]:
    rows = []
    for detector in track_progress(config.detectors, "Evaluating detectors", len(config.detectors)):
        for label, spec in config.protocols.items():
            result = evaluate_detector(detector, spec)
            if config.thresholds is not None:
                result = result.apply_thresholds(config.thresholds)
            # A result already holds `REPORTED_SCHEMES` and its protocol's scheme.
            computed = {
                name: SchemeScore(result.schemes[name], ap)
                for name, ap in result.ap_by_scheme.items()
            }
            computed[format_scheme(result.protocol.scheme)] = SchemeScore(result.map, result.ap)
            scores = {}
            for scheme in config.schemes or REPORTED_SCHEMES:
                if (name := format_scheme(scheme)) not in computed:
                    overrides = {**spec.overrides, "scheme": scheme}
                    other = evaluate_detector(detector, ProtocolSpec(spec.base, overrides))
                    computed[name] = SchemeScore(other.map, other.ap)
                scores[name] = computed[name]
            rows.append(RunRow(detector, label or result.protocol.name, result, scores))
    return rows


def _evaluate_on_cluster(
    client: object, config: RunConfig, detector: str, spec: ProtocolSpec
) -> Result:
    source, detector_options = config.detectors[detector]
    options = {**config.options, **detector_options, **spec.overrides}
    return evaluate(config.ground_truth, source, spec.base, cluster=client, **options)


def _create_local_evaluator(config: RunConfig) -> _Evaluate:
    """Create an evaluation function that caches tables and matches."""
    evidence_cache: dict[tuple[str, Protocol], Evidence] = {}
    selection = {key: value for key, value in config.options.items() if key in SELECTION_OPTIONS}
    attribute_keys: list[str] = []
    for step in config.analyses:
        for option in step.options.keys() & {"by", "search"}:
            with locate_errors(step.entry):
                attribute_keys += parse_keys(option, step.options[option])

    # Readers keep only the shapes of one geometry. All detectors select the split together.
    @cache
    def read_tables(geometry: str | None) -> tuple[GroundTruth, dict[str, Detections]]:
        ground_truth, tables = read_inputs(
            config.ground_truth,
            config.detectors.values(),
            config.options,
            geometry,
            attribute_keys=attribute_keys,
        )
        return ground_truth, dict(zip(config.detectors, tables, strict=True))

    @cache
    def select_inputs(
        detectors: tuple[str, ...], base: str | None, overrides: frozendict[str, Any]
    ) -> Inputs:
        ground_truth, tables = read_tables(overrides.get("geometry"))
        sources = [tables[label] for label in detectors]
        options = {**selection, **overrides}
        return load_inputs(ground_truth, sources, base, options, attribute_keys=attribute_keys)

    def evaluate_detector(detector: str, spec: ProtocolSpec) -> Result:
        # A selection applies to all detectors together, so that they share their images.
        # Without one, each detector's shapes select its own geometry.
        detectors = tuple(config.detectors) if selection else (detector,)
        inputs = select_inputs(detectors, spec.base, frozendict(spec.overrides))
        ground_truth, tables, protocol = inputs
        detections = tables[detectors.index(detector)]
        if (key := (detector, get_matching_protocol(protocol))) in evidence_cache:
            return score_matches(evidence_cache[key], protocol)
        result = evaluate_tables(ground_truth, detections, protocol)
        evidence_cache[key] = result.evidence
        return result

    return evaluate_detector
