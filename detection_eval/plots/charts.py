"""Bar charts, interval plots and the confusion matrix."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from detection_eval import analysis
from detection_eval._utils.arrays import Floats
from detection_eval.analysis import Comparison, Errors
from detection_eval.analysis.confusion_matrix import condense_confusion_matrix
from detection_eval.analysis.curves import compute_overall_curve
from detection_eval.analysis.inputs import name_sources, resolve_named_results
from detection_eval.analysis.tide import ERROR_TYPES
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError
lazy from detection_eval.analysis.explanation import Explanation

from . import style
from .curves import Results
from .style import format_metric, truncate_name

_RANK_LABEL_COUNT = 5
# A smaller difference would round to zero at four decimals.
_MIN_FIXED_POINT_DELTA = 5e-5
# Confusion matrix: the limits that keep its text legible.
_MAX_LIGHT_BACKGROUND_RATIO = 0.55
_MAX_UNABBREVIATED_COUNT = 9_999
_MAX_LARGE_FONT_ROWS = 8
_MAX_HORIZONTAL_LABEL_CHARACTERS = 40


def ap_by_class(results: Results, ax: Axes | None = None, *, most: int = 40) -> Axes:
    """Plot each class's AP as a bar, in descending order.

    Parameters
    ----------
    results : Result, list of Result or dict of str to Result
        Evaluations to plot. The first determines the order of the classes.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    most : int, default 40
        Maximum number of classes to draw as bars. With more, AP is plotted against rank.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If the results differ in their ground truth or protocol.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> len(ap_by_class(result).patches)
    3
    """
    named_results = resolve_named_results(results)
    first = next(iter(named_results.values()))
    # (detectors, classes)
    ap: Floats = np.array([list(result.ap.values()) for result in named_results.values()], float)
    class_indices = np.flatnonzero(~np.isnan(ap[0]))
    class_indices = class_indices[np.argsort(-ap[0, class_indices], kind="stable")]
    names, ap = [first.classes[index] for index in class_indices], ap[:, class_indices]
    has_bars = len(names) <= most
    ax, handles = (_draw_ap_bars if has_bars else _draw_ap_by_rank)(ax, names, ap)
    draw_mean = ax.axvline if has_bars else ax.axhline
    entries = []
    for index, (detector, result) in enumerate(named_results.items()):
        if result.map is not None and len(names) > 1:
            color = style.get_line_style(index)["color"]
            draw_mean(result.map, color=color, linewidth=0.9, linestyle=":", zorder=0.8)
        label = f"{truncate_name(detector)}  mAP {format_metric(result.map)}"
        entries.append((handles[index], label))
    style.add_legend(ax, entries)
    title = f"AP by class, {first.protocol.title}"
    return style.set_labels(ax, title, ax.get_xlabel(), ax.get_ylabel())


def _draw_ap_bars(ax: Axes | None, names: list[str], ap: Floats) -> tuple[Axes, list[Any]]:
    ax, bar_height = style.prepare_row_axes(ax, names, 0.12 + 0.15 * len(ap)), 0.74 / len(ap)
    handles, background = [], {"color": ax.get_facecolor(), "pad": 0.3}
    for index, values in enumerate(ap):
        positions = np.arange(len(names)) + (index - (len(ap) - 1) / 2) * bar_height
        color = style.get_line_style(index)["color"]
        handles.append(ax.barh(positions, values, bar_height, color=color))
        for position, value in zip(positions, values, strict=True):
            style.annotate_point(ax, f"{value:.3f}", (value, position), fontsize=8, bbox=background)
    ax.set(xlim=(0, 1.1), xticks=np.arange(6) / 5, xlabel="AP")
    return ax, handles


def _draw_ap_by_rank(ax: Axes | None, names: list[str], ap: Floats) -> tuple[Axes, list[Any]]:
    ax, bin_edges = style.prepare_axes(ax, height=4.8), np.arange(len(names) + 1) + 0.5
    handles = [
        ax.stairs(np.sort(values)[::-1], bin_edges, baseline=None, **style.get_line_style(index))
        for index, values in enumerate(ap)
    ]
    if len(ap) == 1:
        ax.stairs(ap[0], bin_edges, fill=True, color=style.BLUE, alpha=0.12)
        for rank in map(round, np.linspace(0, len(names) - 1, _RANK_LABEL_COUNT)):
            point, alignment = (
                (rank + 1, ap[0, rank]),
                "right" if rank == len(names) - 1 else "left",
            )
            ax.plot(*point, "o", color=style.BLUE, mec="white", clip_on=False, zorder=4)
            label = truncate_name(names[rank])
            style.annotate_point(ax, label, point, xytext=(2, 9), ha=alignment, in_layout=False)
    ax.set(xlim=bin_edges[[0, -1]], ylim=(0, 1.08), ylabel="AP")
    ax.set_xlabel(f"Rank among the {len(names):,} classes")
    return ax, handles


def error_costs(errors: Errors | Result, ax: Axes | None = None) -> Axes:
    """Plot the mAP gained by fixing each TIDE error type, with its error count.

    Parameters
    ----------
    errors : Errors or Result
        Return value of `detection_eval.errors`, or a result to analyze with its defaults.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `errors` is a result from a cluster, which holds no boxes.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> error_costs(result).get_yticklabels()[0].get_text()
    'class'
    """
    errors = analysis.errors(errors) if isinstance(errors, Result) else errors
    ax = style.prepare_row_axes(ax, [name.replace("_", " ") for name in errors.types], 0.32)
    for row, (name, (count, cost)) in enumerate(errors.types.items()):
        ax.barh(row, cost or 0, 0.68, color=style.BLUE if name in ERROR_TYPES else style.GRAY)
        style.annotate_point(ax, f"{format_metric(cost)}  ({count:,})", (cost or 0, row))
    ax.axhline(len(ERROR_TYPES) - 0.5, color=style.GRAY, linewidth=0.6)
    ax.set_xlim(0, 1.35 * (max(cost or 0 for _, cost in errors.types.values()) or 0.01))
    iou = errors.result.protocol.iou[0]
    title = f"Cost by error type: mAP {format_metric(errors.map)} at IoU {iou:g}"
    return style.set_labels(ax, title, "mAP gained by fixing that error alone (number of errors)")


def explanation(explained: Explanation, ax: Axes | None = None) -> Axes:
    """Plot a waterfall chart of the mAP difference between two protocols, one bar per field.

    Parameters
    ----------
    explained : Explanation
        Return value of `detection_eval.explain` with a target protocol `to`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `explained` is not an explanation between two protocols.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> explanation(de.explain(result, to="coco")).get_yticklabels()[-1].get_text()
    'coco'
    """
    if not isinstance(explained, Explanation):
        raise InputError(
            f"explained must be returned by explain(to=...), got {type(explained).__name__}"
        )
    steps = [step for step in explained.steps if step.delta]
    names = [explained.result.protocol.title, *(step.field for step in steps), explained.to.title]
    ax = style.prepare_row_axes(ax, names, 0.34)
    levels = explained.map_from + np.cumsum([0, *(step.delta for step in steps)])
    for row, (step, start) in enumerate(zip(steps, levels, strict=False), 1):
        color = style.BLUE if step.delta > 0 else style.ORANGE
        ax.barh(row, step.delta, 0.62, left=start, color=color, edgecolor=color, linewidth=0.6)
        label = format(step.delta, "+.4f" if abs(step.delta) >= _MIN_FIXED_POINT_DELTA else "+.0e")
        style.annotate_point(ax, label, (max(start, start + step.delta), row))
    rows = np.arange(len(levels))
    ax.vlines(levels, rows, rows + 1, color=style.GRAY, linewidth=0.8, zorder=0.8)
    for row, value in ((0, explained.map_from), (len(levels), explained.map_to)):
        ax.plot(value, row, "o", color=style.BLACK)
        style.annotate_point(ax, f"{value:.4f}", (value, row), xytext=(7, 0), fontweight="bold")
    span = float(np.ptp(levels)) or 0.01
    ax.set_xlim(levels.min() - 0.08 * span, levels.max() + 0.2 * span)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=6)
    return style.set_labels(ax, f"mAP difference of {explained.gap:+.4f}, by protocol field", "mAP")


def comparison(
    compared: Comparison,
    ax: Axes | None = None,
    *,
    names: tuple[str, str] | None = None,
    most: int = 30,
) -> Axes:
    """Plot the AP difference of two detectors with confidence intervals, overall and per class.

    Parameters
    ----------
    compared : Comparison
        Return value of `detection_eval.compare`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    names : tuple of (str, str), optional
        Names of detectors A and B. By default, they are derived from the paths.
    most : int, default 30
        Maximum number of classes. Those whose intervals are farthest from zero are shown.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `compared` is not a comparison.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> comparison(de.compare(result, result), names=("old", "new")).get_title("left")
    'new minus old: mAP +0.0000'
    """
    if not isinstance(compared, Comparison):
        raise InputError(f"compared must be returned by compare(), got {type(compared).__name__}")
    name_a, name_b = map(truncate_name, names or name_sources([compared.a, compared.b]))
    estimates = sorted(compared.per_class.items(), key=lambda item: min(-item[1].low, item[1].high))
    rows = sorted(estimates[:most], key=lambda item: -item[1].value)
    x_label = f"Difference in AP, with its {compared.confidence * 100:g}% confidence interval"
    if len(rows) < len(estimates):
        x_label += f" (top {len(rows)} of {len(estimates):,})"
    if len(estimates) != 1:
        rows.insert(0, ("all classes", compared.overall))
    ax = style.prepare_row_axes(ax, [name for name, _ in rows], 0.23)
    neutral_label = "no verdict" if compared.coverage_mismatch else "no clear difference"
    verdict_styles: dict[str | None, tuple[str, dict[str, Any]]] = {
        "a": (f"{name_a} is better", {"color": style.ORANGE, "marker": "s"}),
        None: (neutral_label, {"color": style.GRAY, "marker": "o", "mfc": "white"}),
        "b": (f"{name_b} is better", {"color": style.BLUE, "marker": "o"}),
    }
    entries: dict[str | None, tuple[Artist, str]] = {}
    for row, (_, estimate) in enumerate(rows):
        value, low, high = estimate
        label, properties = verdict_styles[verdict := compared.select_better(estimate)]
        ax.hlines(row, low, high, color=properties["color"], linewidth=1.4 if row else 2.6)
        entries[verdict] = ax.plot([value], [row], linestyle="", **properties)[0], label
    ax.axvline(0, color=style.BLACK, linewidth=0.9, zorder=1)
    ax.axhspan(-0.5, 0.5, color=style.LIGHT_GRAY, alpha=0.6, linewidth=0, zorder=0)
    style.add_legend(ax, [entries[verdict] for verdict in verdict_styles if verdict in entries])
    return style.set_labels(ax, f"{name_b} minus {name_a}: mAP {compared.difference:+.4f}", x_label)


def confusion(errors: Errors | Result, ax: Axes | None = None, *, most: int = 24) -> Axes:
    """Plot the confusion matrix, with counts as text and row-normalized values as color.

    Parameters
    ----------
    errors : Errors or Result
        Return value of `detection_eval.errors`, or a result to analyze with its defaults.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    most : int, default 24
        Maximum number of classes to show separately. The less confused classes are merged.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `errors` is a result from a cluster, which holds no boxes.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> confusion(de.errors(result, score=0.5)).get_title("left")
    'Confusion at score 0.5, IoU 0.5'
    """
    errors = analysis.errors(errors) if isinstance(errors, Result) else errors
    names, counts, row_ratios = condense_confusion_matrix(errors.confusion, most)
    size = max(3.6, 1.2 + 0.3 * len(names)) + 0.06 * max(map(len, map(truncate_name, names)))
    ax = style.prepare_axes(ax, size + 1.2, size, grid_axis=None)
    edges = np.arange(len(names) + 1) - 0.5
    mesh = ax.pcolormesh(
        edges, edges, row_ratios, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.8
    )
    font_size = 10 if len(names) <= _MAX_LARGE_FONT_ROWS else 7
    for row, column in np.argwhere(counts).tolist():
        count = counts[row, column]
        color = style.BLACK if row_ratios[row, column] <= _MAX_LIGHT_BACKGROUND_RATIO else "white"
        text = str(count) if count <= _MAX_UNABBREVIATED_COUNT else f"{count / 1000:.0f}k"
        ax.text(column, row, text, ha="center", va="center", color=color, fontsize=font_size)
    is_rotated = len(names) * max(map(len, names)) > _MAX_HORIZONTAL_LABEL_CHARACTERS
    rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_rotated else {}
    style.set_tick_labels(ax.xaxis, names, **rotation)
    style.set_tick_labels(ax.yaxis, names)
    ax.set(ylim=edges[[-1, 0]], aspect="equal")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    colorbar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0.2, 0.03, 0.6)))
    colorbar.set_label("Normalized by row", fontsize=9)
    colorbar.ax.tick_params(labelsize=8, length=0)
    colorbar.ax.spines[:].set_visible(False)
    scope = errors.score_thresholds.describe()
    if errors.score is not None:
        scope = f"score {compute_overall_curve(errors.result).simplify(errors.score)}"
    title = f"Confusion at {scope}, IoU {errors.result.protocol.iou[0]:g}"
    return style.set_labels(ax, title, "Predicted class", "True class")
