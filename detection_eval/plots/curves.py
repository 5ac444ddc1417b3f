"""Line plots against recall, the score threshold and the IoU threshold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from detection_eval import analysis
from detection_eval._utils.arrays import Floats
from detection_eval.analysis import Thresholds
from detection_eval.analysis.curves import find_bin_endpoints, interpolate_precision, simplify_curve
from detection_eval.analysis.inputs import resolve_named_results, resolve_result
from detection_eval.engine.average_precision import compute_recall_points
from detection_eval.engine.scores import REPORTED_SCHEMES
from detection_eval.evaluation.pipeline import score_matches
from detection_eval.evaluation.result import Curve, Result, compute_nan_mean
from detection_eval.exceptions import InputError, format_count, format_value
from detection_eval.protocol.fields import Scheme, format_scheme, parse_scheme

from . import style
from .style import LegendEntry, format_metric, truncate_name

type Results = Result | Sequence[Result] | Mapping[str, Result]
type Schemes = Sequence[str | Sequence[float]] | str

# Curves are downsampled to this many bins, each about two pixels wide at the default size.
_BIN_COUNT = 500
_RECALL_GRID = np.linspace(0, 1, _BIN_COUNT + 1)
_MAX_LEGEND_CLASSES = 8
# More recall points than this would overlap at the full marker size.
_MAX_LARGE_MARKERS = 41
_AXIS_LIMITS = (-0.01, 1.02)


def pr_curves(
    results: Results,
    ax: Axes | None = None,
    *,
    classes: Sequence[str] | str | None = None,
    iou: float | None = None,
) -> Axes:
    """Plot precision-recall curves, one per class or one per detector.

    Parameters
    ----------
    results : Result, list of Result or dict of str to Result
        One result gives a curve per class. Several give a curve per detector: the mean of its
        classes' precision envelopes, or the uninterpolated curve if there is one class.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    classes : str or list of str, optional
        Classes to include. By default, all classes that have objects.
    iou : float, optional
        One of the protocol's IoU thresholds. By default, the lowest.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If a class is unknown or has no objects, or `iou` is not a threshold of the protocol.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> pr_curves(result).get_title("left")
    'Precision and recall at IoU 0.5'
    """
    named_results = resolve_named_results(results)
    first = next(iter(named_results.values()))
    names, iou_index = select_classes(first, classes), first.get_threshold_index(iou)
    ax = style.prepare_axes(ax, height=5)
    title = f"Precision and recall at IoU {first.protocol.iou[iou_index]:g}"
    entries: list[LegendEntry] = []
    if len(named_results) == 1:
        entries = _draw_class_curves(ax, first, names, iou)
    else:
        for index, (detector, result) in enumerate(named_results.items()):
            if len(names) == 1:
                points = _downsample_curve(result.curve(names[0], iou))
            else:
                points = _compute_mean_envelope(result, names, iou)
            (line,) = ax.plot(*points, **style.get_line_style(index))
            entries.append((line, _format_label(detector, result, names, iou_index)))
        subject = truncate_name(names[0]) if len(names) == 1 else f"mean of {len(names):,} classes"
        title += f", {subject}"
    ax.set(xlim=_AXIS_LIMITS, ylim=_AXIS_LIMITS)
    style.add_legend(ax, entries)
    return style.set_labels(ax, title, "Recall", "Precision")


def schemes(
    result: Result,
    ax: Axes | None = None,
    *,
    name: str | None = None,
    iou: float | None = None,
    schemes: Schemes | None = None,
) -> Axes:
    """Plot how each interpolation scheme integrates one class's curve, with the AP of each.

    Parameters
    ----------
    result : Result
        Evaluation to plot.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    name : str, optional
        Class to plot. By default, the class whose AP increases most with interpolation.
    iou : float, optional
        One of the protocol's IoU thresholds. By default, the lowest.
    schemes : str or list, optional
        Schemes to draw, each a name or a list of recall points. By default, ``approximated``,
        ``11-point`` and ``all-point``.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If the class is unknown or has no objects, or `iou` or a scheme is invalid.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> ax = schemes(result, name="circle", schemes=["101-point", "trapezoid", [0.25, 0.75]])
    >>> len(ax.get_legend().get_texts())
    3
    """
    selected_schemes, iou_index = parse_schemes(schemes), result.get_threshold_index(iou)
    if not select_classes(result, name):
        raise InputError("cannot plot a curve: the ground truth has no evaluated objects")
    reported_ap = result.scores.schemes
    ap_gains = reported_ap["all-point"][iou_index] - reported_ap["approximated"][iou_index]
    class_index = int(np.nanargmax(ap_gains)) if name is None else result.get_class_index(name)
    name, ax = result.classes[class_index], style.prepare_axes(ax, height=5)
    curve = result.curve(name, iou)
    entries: list[LegendEntry] = []
    sampled_count = 0
    for scheme in selected_schemes:
        if scheme in ("approximated", "all-point"):
            line, label = _draw_steps(ax, curve, scheme)
        else:
            line, label = _draw_samples(ax, curve, scheme, result.protocol.grid, sampled_count)
            sampled_count += 1
        ap = _compute_scheme_ap(result, scheme)[iou_index, class_index]
        entries.append((line, f"{label} AP {ap:.3f}"))
    if "approximated" not in selected_schemes:  # Show the curve that the schemes interpolate.
        points = _downsample_curve(curve)
        ax.plot(*points, color=style.GRAY, linewidth=0.7, drawstyle="steps-pre", zorder=1.5)
    ax.set(xlim=_AXIS_LIMITS, ylim=_AXIS_LIMITS, xticks=np.linspace(0, 1, 11))
    style.add_legend(ax, entries)
    subject = f"{truncate_name(name)}, at IoU {result.protocol.iou[iou_index]:g}"
    return style.set_labels(ax, f"AP by interpolation scheme: {subject}", "Recall", "Precision")


def score_curves(
    thresholds: Thresholds | Result, ax: Axes | None = None, *, name: str | None = None
) -> Axes:
    """Plot precision, recall and F1 against the confidence threshold.

    Parameters
    ----------
    thresholds : Thresholds or Result
        Return value of `detection_eval.thresholds`, whose selected threshold is marked. For a
        `Result`, that is the threshold that maximizes F1.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    name : str, optional
        Class to plot. By default, the micro-average over all classes.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If the class is unknown or has no objects.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> score_curves(de.thresholds(result, min_precision=0.9), name="circle").get_title("left")
    'Threshold for circle, at IoU 0.5'
    """
    thresholds = analysis.thresholds(thresholds) if isinstance(thresholds, Result) else thresholds
    curve, point, subject = thresholds.overall_curve, thresholds.overall, "all classes"
    if name is not None:
        (name,) = select_classes(thresholds.result, name)
        curve, point = thresholds.curves[name], thresholds.per_class[name]
        subject = truncate_name(name)
    ax, indices = style.prepare_axes(ax, height=4.8), find_bin_endpoints(curve.score, _BIN_COUNT)
    entries: list[LegendEntry] = []
    for index, label in enumerate(("F1", "precision", "recall")):
        metric, line_style = label.lower(), style.get_line_style(index)
        values = getattr(curve, metric)[indices]
        (line,) = ax.plot(curve.score[indices], values, drawstyle="steps-post", **line_style)
        if point and (value := getattr(point, metric)) is not None:
            ax.plot(point.threshold, value, "o", color=line_style["color"], mec="white", zorder=4)
            label += f" {value:.3f}"
        entries.append((line, label))
    if point:
        line = ax.axvline(point.threshold, color=style.BLACK, linewidth=0.9)
        entries.append((line, f"threshold {curve.simplify(point.threshold)}"))
    ax.set_ylim(_AXIS_LIMITS)
    style.add_legend(ax, entries)
    title = f"Threshold for {subject}, at IoU {thresholds.result.protocol.iou[0]:g}"
    x_label = f"Score threshold (goal: {thresholds.goal})"
    return style.set_labels(ax, title, x_label, "Precision, recall, F1")


def ap_by_iou(
    results: Results, ax: Axes | None = None, *, classes: Sequence[str] | str | None = None
) -> Axes:
    """Plot mAP against the IoU threshold, one line per detector.

    Parameters
    ----------
    results : Result, list of Result or dict of str to Result
        Evaluations to plot. If the protocol has a single IoU threshold, they are evaluated again
        at 0.5 to 0.95.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    classes : str or list of str, optional
        Classes to average over. By default, all.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If a class is unknown or has no objects.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> ap_by_iou(result).get_title("left")
    'mAP against IoU, 3 classes'
    """
    named_results, ax = resolve_named_results(results), style.prepare_axes(ax)
    entries: list[LegendEntry] = []
    for index, (detector, result) in enumerate(named_results.items()):
        if len(result.protocol.iou) == 1:
            result = resolve_result(result, options={"iou": "0.5:0.95"})
        names, ap = select_classes(result, classes), result.ap_by_threshold
        ap = ap[:, list(map(result.get_class_index, names))] if classes else ap
        means, marker_style = (
            np.array(list(map(compute_nan_mean, ap)), float),
            style.get_marker_style(index),
        )
        (line,) = ax.plot(result.protocol.iou, means, clip_on=False, **marker_style)
        mean = format_metric(compute_nan_mean(means))
        entries.append((line, f"{truncate_name(detector)}  mean {mean}"))
    ax.set_ylim(0, _AXIS_LIMITS[1])
    style.add_legend(ax, entries)
    subject = truncate_name(names[0]) if len(names) == 1 else format_count(len(names), "class")
    metric = "AP" if len(names) == 1 else "mAP"
    return style.set_labels(ax, f"{metric} against IoU, {subject}", "IoU threshold", metric)


def select_classes(result: Result, classes: Sequence[str] | str | None) -> list[str]:
    """Validate `classes`, or by default return all classes that have objects."""
    object_counts = result.scores.objects[0]
    if classes is None or not (requested := np.atleast_1d(classes).tolist()):
        return [name for name, count in zip(result.classes, object_counts, strict=True) if count]
    for name in requested:
        if not object_counts[result.get_class_index(name)]:
            raise InputError(f"cannot plot class {format_value(name)}: it has no evaluated objects")
    return list(dict.fromkeys(map(str, requested)))


def parse_schemes(schemes: Schemes | None) -> list[Scheme]:
    """Normalize and deduplicate `schemes`, which default to the three that every result has."""
    values = [schemes] if isinstance(schemes, str) else schemes or REPORTED_SCHEMES
    return list(dict.fromkeys(map(parse_scheme, values)))


def _draw_class_curves(
    ax: Axes, result: Result, names: list[str], iou: float | None
) -> list[LegendEntry]:
    """Draw each class's curve. Of many classes, label only the best and the worst."""
    iou_index, labeled_names = result.get_threshold_index(iou), names
    entries: list[LegendEntry] = []
    if len(names) > _MAX_LEGEND_CLASSES:
        ap = dict(zip(result.classes, result.ap_by_threshold[iou_index].tolist(), strict=True))
        best = max(names, key=ap.__getitem__)
        # A class with AP 0 has no visible curve, so it is not labeled as the worst.
        worst, *others = sorted(
            (name for name in names if name != best), key=lambda name: ap[name] or np.inf
        )
        labeled_names, alpha = [best, worst], float(np.clip(4 / len(others) ** 0.7, 0.04, 0.55))
        lines = [np.column_stack(_downsample_curve(result.curve(name, iou))) for name in others]
        ax.add_collection(LineCollection(lines, colors=style.GRAY, linewidths=0.7, alpha=alpha))
        (handle,) = ax.plot([], [], color=style.GRAY, linewidth=0.7)
        entries.append((handle, f"{len(others):,} other classes"))
    for index, name in enumerate(labeled_names):
        points = _downsample_curve(result.curve(name, iou))
        (line,) = ax.plot(*points, **style.get_line_style(index))
        entries.insert(index, (line, _format_label(name, result, [name], iou_index)))
    if len(names) > 1:
        points = _compute_mean_envelope(result, names, iou)
        (line,) = ax.plot(*points, color=style.BLACK, linewidth=2.2)
        entries.append((line, _format_label("mean envelope", result, names, iou_index)))
    return entries


def _draw_steps(ax: Axes, curve: Curve, scheme: Scheme) -> LegendEntry:
    """Draw the step function whose area is the `approximated` or the `all-point` AP."""
    recall, precision = _downsample_curve(curve)
    if scheme == "approximated":
        (line,) = ax.step(recall, precision, color=style.ORANGE, linewidth=1.1, zorder=3)
        return line, "raw steps: approximated"
    recall = np.append(recall, np.nextafter(recall[-1:], 2))  # The envelope drops to 0 here.
    precision = interpolate_precision(curve, recall)
    (line,) = ax.step(recall, precision, color=style.BLUE, linewidth=2.2)
    ax.fill_between(recall, precision, step="pre", color=style.BLUE, alpha=0.08, linewidth=0)
    return line, "envelope: all-point"


def _draw_samples(ax: Axes, curve: Curve, scheme: Scheme, grid: str, index: int) -> LegendEntry:
    """Draw the precision that `scheme` samples at each of its recall points."""
    recall = compute_recall_points(scheme, grid)
    colors = (style.BLACK, *style.COLORS[2:])
    properties: dict[str, Any] = {"color": colors[index % len(colors)], "clip_on": False}
    if scheme in ("trapezoid", "trapezoid-ramp"):
        # Linear interpolation of the envelope reads the first point strictly beyond each recall.
        precision = interpolate_precision(curve, np.nextafter(recall, 2))
        if scheme == "trapezoid-ramp" and len(curve.recall) and curve.recall[-1] < 1:
            ramp = curve.precision[-1] * (1 - recall) / (1 - curve.recall[-1])
            precision = np.where(recall >= curve.recall[-1], ramp, precision)
        properties |= {"linestyle": "--" if scheme == "trapezoid" else ":", "zorder": 3.5}
        return ax.plot(recall, precision, **properties)[0], f"linear segments: {scheme}"
    properties |= {"marker": style.MARKERS[index % len(style.MARKERS)], "linestyle": ""}
    if len(recall) <= _MAX_LARGE_MARKERS:
        properties |= {
            "mfc": "none" if index else "white",
            "mew": 1.4,
            "ms": 6 + index,
            "zorder": 4,
        }
    else:
        properties |= {"ms": 2, "markevery": len(recall) // _BIN_COUNT + 1, "zorder": 5}
    (line,) = ax.plot(recall, interpolate_precision(curve, recall), **properties)
    if not isinstance(scheme, str):
        scheme = truncate_name(format_scheme(scheme)) + ","
    return line, f"{len(recall):,} points: {scheme}"


def _compute_scheme_ap(result: Result, scheme: Scheme) -> Floats:
    """Compute the AP under `scheme` from the existing matches, shape (IoU thresholds, classes)."""
    if scheme in REPORTED_SCHEMES:
        return result.scores.schemes[str(scheme)]
    protocol = result.protocol.replace(scheme=scheme)
    return score_matches(result.evidence, protocol, result.ranked_rows[0]).ap_by_threshold


def _downsample_curve(curve: Curve) -> tuple[Floats, Floats]:
    return simplify_curve(curve.recall, curve.precision, _BIN_COUNT)


def _compute_mean_envelope(
    result: Result, names: list[str], iou: float | None
) -> tuple[Floats, Floats]:
    envelopes = (interpolate_precision(result.curve(name, iou), _RECALL_GRID) for name in names)
    return _RECALL_GRID, sum(envelopes, np.zeros(len(_RECALL_GRID))) / max(len(names), 1)


def _format_label(label: str, result: Result, names: list[str], iou_index: int) -> str:
    """Append the mean AP of the classes `names` to a legend label."""
    class_indices = list(map(result.get_class_index, names))
    ap = compute_nan_mean(result.ap_by_threshold[iou_index, class_indices])
    return f"{truncate_name(label)}  {'AP' if len(names) == 1 else 'mAP'} {format_metric(ap)}"
