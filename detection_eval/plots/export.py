"""Select plots, validate their output paths and save them."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from matplotlib.axes import Axes

from detection_eval import analysis
from detection_eval._utils.files import PathLike
from detection_eval._utils.output_files import (
    OutputType,
    check_output,
    create_file_stems,
    write_atomically,
)
from detection_eval._utils.plot_options import PLOT_FILE_TYPES, PLOT_KINDS
from detection_eval._utils.progress import track_progress
from detection_eval.analysis.inputs import (
    list_input_paths,
    name_sources,
    resolve_named_results,
    validate_integer,
)
from detection_eval.analysis.protocol_search import resolve_evaluator
from detection_eval.data.catalogs import IMAGE_SUFFIXES
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.evaluation.threshold_sources import (
    ThresholdSet,
    ThresholdSource,
    load_thresholds,
)
from detection_eval.exceptions import InputError, build_choice_error

from . import charts, curves, style

_DPI_RANGE = range(20, 1201)
_CREATOR = "detection-eval"
_UNSUPPORTED_FILE_TYPES = (*IMAGE_SUFFIXES, "eps", "html", "pgf", "ps")
_MAX_LABEL_LENGTH = 28
_KINDS_BY_OPTION = {
    "classes (--class)": ("pr", "schemes", "score", "iou"),
    "schemes": ("schemes",),
    "score (--score)": ("score", "confusion"),
    "thresholds (--thresholds)": ("score", "confusion"),
    "to (--to)": ("explain",),
}
# A document that embeds a plot, or an edited plot, keeps the creator but not matplotlib's header.
_PLOT_FILE = OutputType.from_signature(
    "a plot",
    rf"(?s)\x89PNG.{{,100}}?tEXtSoftware\x00{_CREATOR}"
    rf"|%PDF-[\d.]+\n%\xac\xdc \xab\xba\n.*/Creator\s\({_CREATOR}\)"
    rf"|<\?xml [^>]*>\s<!DOCTYPE svg.{{,2000}}?<dc:title>{_CREATOR}</dc:title>",
)


class _Plot(NamedTuple):
    kind: str
    detector: str | None = None
    """None for a plot of all detectors."""
    class_name: str | None = None


@document_options(EvaluateOptions)
def save(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    output: PathLike,
    kinds: Sequence[str] | str | None = None,
    file_type: str | None = None,
    classes: Sequence[str] | str | None = None,
    schemes: curves.Schemes | None = None,
    score: float | None = None,
    thresholds: ThresholdSource | None = None,
    to: ProtocolOption = None,
    dpi: int = 200,
    **options: Unpack[EvaluateOptions],
) -> list[Path]:
    """Save a set of plots as PNG, SVG or PDF files.

    Parameters
    ----------
    truth : path, GroundTruth, Result, list of Result or dict of str to Result
        Ground truth as for `detection_eval.evaluate`, or the result of each detector.
    detections : path, Detections, or a list or dict of them, optional
        Detections of each detector. Omit it if `truth` holds results.
    protocol : str or Protocol, optional
        Evaluation protocol. By default, that of the results or of the ground truth's format.
    output : path
        Output directory, or the file of a single plot if it ends in .png, .svg or .pdf.
    kinds : str or list of str, optional
        Plots to save: ``pr``, ``schemes``, ``score``, ``ap``, ``iou``, ``confusion``, ``errors``,
        ``explain`` or ``compare``. By default, all that apply.
    file_type : {"png", "svg", "pdf"}, optional
        By default, the suffix of `output`, or "png" for a directory.
    classes : str or list of str, optional
        Classes of the ``pr`` and ``iou`` plots. Each gets a ``schemes`` and a ``score`` plot.
    schemes : str or list, optional
        Interpolation schemes of the ``schemes`` plot, each a name or a list of recall points.
    score : float, optional
        Confidence threshold of the ``score`` and ``confusion`` plots. By default, the threshold
        that maximizes F1.
    thresholds : path, Thresholds or dict of str to float, optional
        A threshold for each class, in place of `score`, as in `detection_eval.evaluate`.
    to : str or Protocol, optional
        Target protocol, which the ``explain`` plot requires.
    dpi : int, default 200
        Resolution in dots per inch, from 20 to 1,200.
    **options

    Returns
    -------
    list of pathlib.Path
        The files that were written.

    Raises
    ------
    InputError
        If an input or option is invalid, an option affects none of the selected plots, or an
        output path holds a file other than an earlier plot.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> inputs = "datasets/shapes", "datasets/shapes/results/eager"
    >>> with TemporaryDirectory() as directory:
    ...     paths = save(*inputs, output=directory, kinds="pr", file_type="svg")
    >>> [path.name for path in paths]
    ['pr.svg']
    """
    if (dpi := validate_integer("dpi", dpi)) not in _DPI_RANGE:
        raise InputError(f"dpi (--dpi) must be {_DPI_RANGE[0]} to {_DPI_RANGE[-1]:,}, got {dpi}")
    detectors = list(name_sources(truth if detections is None else detections))
    selection: dict[str, Any] = {"classes": classes, "schemes": schemes, "score": score, "to": to}
    plots_by_path = plan_plots(
        output, detectors, kinds=kinds, file_type=file_type, thresholds=thresholds, **selection
    )
    threshold_set = load_thresholds(score, thresholds)
    to = None if to is None else resolve_evaluator(to)
    results = resolve_named_results(truth, detections, protocol, options)
    first = results[detectors[0]]
    if first.map is None:
        raise InputError("nothing to plot: the ground truth has no evaluated objects")
    class_names = curves.select_classes(first, classes) if classes else []
    draw_plot = _create_renderer(results, class_names, schemes, threshold_set, to)
    inputs = list_input_paths(truth, detections, options)
    for path, plot in track_progress(plots_by_path.items(), "Drawing plots", len(plots_by_path)):
        write_plot(draw_plot(plot), path, dpi, inputs)
    return list(plots_by_path)


def check_plot_output(path: PathLike) -> None:
    """Raise `InputError` unless `write_plot` may write to `path`."""
    if (suffix := Path(path).suffix[1:].lower()) not in PLOT_FILE_TYPES:
        raise build_choice_error("plot file type", suffix, PLOT_FILE_TYPES)
    check_output(path, _PLOT_FILE)


def write_plot(ax: Axes, path: PathLike, dpi: int = 200, inputs: Sequence[Any] = ()) -> None:
    """Write the figure of `ax` atomically, in the file type of the suffix of `path`."""
    figure: Any = ax.figure
    suffix = Path(path).suffix[1:].lower()
    metadata = {"Software" if suffix == "png" else "Creator": _CREATOR}
    with write_atomically([Path(path)], _PLOT_FILE, inputs) as (temporary_path,):
        figure.savefig(
            temporary_path, format=suffix, dpi=dpi, bbox_inches="tight", metadata=metadata
        )


def plan_plots(
    output: PathLike,
    detectors: Sequence[str],
    *,
    kinds: Sequence[str] | str | None = None,
    file_type: str | None = None,
    classes: Sequence[str] | str | None = None,
    schemes: curves.Schemes | None = None,
    score: float | None = None,
    thresholds: ThresholdSource | None = None,
    to: ProtocolOption = None,
) -> dict[Path, _Plot]:
    """Validate the options of `save` and its output paths, without reading any input."""
    suffix = Path(output).suffix[1:].lower()
    is_file = suffix in PLOT_FILE_TYPES
    if suffix in _UNSUPPORTED_FILE_TYPES and not is_file:
        raise build_choice_error("file type", suffix, PLOT_FILE_TYPES)
    file_type = str(file_type or (suffix if is_file else "png")).lower().lstrip(".")
    if file_type not in PLOT_FILE_TYPES:
        raise build_choice_error("file type", file_type, PLOT_FILE_TYPES)
    if is_file and file_type != suffix:
        raise InputError(
            f"{output}: the suffix conflicts with file_type (--file-type) {file_type!r}"
        )
    selected_kinds = _select_kinds(kinds, len(detectors), to)
    curves.parse_schemes(schemes)
    values = (classes or None, schemes or None, score, thresholds, to)
    for (option, affected_kinds), value in zip(_KINDS_BY_OPTION.items(), values, strict=True):
        if value is not None and selected_kinds.isdisjoint(affected_kinds):
            raise InputError(
                f"{option} applies only to the plots {', '.join(affected_kinds)}; remove it, or "
                "add one of those to kinds (--kind)"
            )
    class_names = list(dict.fromkeys(map(str, np.atleast_1d(classes)))) if classes else []
    plots = [plot for plot in _list_plots(detectors, class_names) if plot.kind in selected_kinds]
    if is_file and selected_kinds == {"pr"}:
        plots = plots[:1]
    if is_file and len(plots) > 1:
        raise InputError(
            f"{output}: {len(plots)} plots need a directory. Set output (--output) to a "
            "directory, or select one plot with kinds (--kind)"
        )
    labels = ([label for label in plot if label is not None] for plot in plots)
    stems = create_file_stems(labels, _MAX_LABEL_LENGTH)
    paths = [Path(output)] if is_file else [Path(output, f"{stem}.{file_type}") for stem in stems]
    for path in paths:
        check_output(path, _PLOT_FILE)
    return dict(zip(paths, plots, strict=True))


def has_threshold_plot(kinds: Sequence[str] | str | None) -> bool:
    """Return whether `score` and `thresholds` affect one of the plots that `kinds` requests."""
    requested = _split_kinds(kinds) or PLOT_KINDS
    return any(kind in _KINDS_BY_OPTION["score (--score)"] for kind in requested)


def _split_kinds(kinds: Sequence[str] | str | None) -> list[str]:
    text = kinds if isinstance(kinds, str) else ",".join(map(str, kinds or ()))
    return text.lower().replace(",", " ").split()


def _select_kinds(kinds: Sequence[str] | str | None, detector_count: int, to: object) -> set[str]:
    """Return the requested kinds, or by default all whose requirements are met."""
    unmet_requirements = {}
    if to is None:
        unmet_requirements["explain"] = "a target protocol: set to (--to)"
    if detector_count == 1:
        unmet_requirements["compare"] = "two detectors"
    requested = _split_kinds(kinds)
    for kind in requested:
        if kind not in PLOT_KINDS:
            raise build_choice_error("plot", kind, PLOT_KINDS)
        if kind in unmet_requirements:
            raise InputError(f"the {kind} plot needs {unmet_requirements[kind]}")
    return set(requested) or set(PLOT_KINDS) - unmet_requirements.keys()


def _list_plots(detectors: Sequence[str], class_names: Sequence[str]) -> list[_Plot]:
    """List every possible plot. With one detector, `_Plot.detector` is None."""
    has_multiple_detectors = len(detectors) > 1
    class_labels: Sequence[str | None] = class_names or (None,)
    plots = [
        _Plot(kind) for kind in (("pr", "ap", "iou") if has_multiple_detectors else ("ap", "iou"))
    ]
    for detector in detectors if has_multiple_detectors else [None]:
        plots.append(_Plot("pr", detector))
        for class_name in class_labels:
            plots += [_Plot(kind, detector, class_name) for kind in ("schemes", "score")]
        plots += [_Plot(kind, detector) for kind in ("confusion", "errors", "explain")]
    return plots + [_Plot("compare", detector) for detector in detectors[1:]]


def _create_renderer(
    results: dict[str, Result],
    class_names: list[str],
    schemes: curves.Schemes | None,
    thresholds: ThresholdSet | None,
    to: Any,
) -> Callable[[_Plot], Axes]:
    """Create a function that draws a plot, and runs each analysis at most once per detector."""
    baseline = next(iter(results))
    get_thresholds = cache(lambda name: analysis.thresholds(results[name], thresholds=thresholds))
    get_errors = cache(lambda name: analysis.errors(results[name], thresholds=thresholds))

    def draw_plot(plot: _Plot) -> Axes:
        name = baseline if plot.detector is None else plot.detector
        result = results[name]
        match plot.kind:
            case "ap":
                return charts.ap_by_class(results)
            case "iou":
                return curves.ap_by_iou(results, classes=class_names)
            case "compare":
                comparison = analysis.compare(results[baseline], result)
                return charts.comparison(comparison, names=(baseline, name))
            case "pr":
                is_combined = plot.detector is None and len(results) > 1
                ax = curves.pr_curves(results if is_combined else result, classes=class_names)
            case "schemes":
                ax = curves.schemes(result, name=plot.class_name, schemes=schemes)
            case "score":
                ax = curves.score_curves(get_thresholds(name), name=plot.class_name)
            case "confusion":
                ax = charts.confusion(get_errors(name))
            case "errors":
                ax = charts.error_costs(get_errors(name))
            case _:
                explanation: Any = analysis.explain(result, to=to)
                ax = charts.explanation(explanation)
        if plot.detector is None:
            return ax
        title = f"{style.truncate_name(name)}\n{ax.get_title('left')}"
        return style.set_labels(ax, title, ax.get_xlabel(), ax.get_ylabel())

    return draw_plot
