"""The interval plot of slices."""

import numpy as np
from matplotlib.axes import Axes

from detection_eval.analysis.slice_results import Slices
from detection_eval.exceptions import InputError, format_count

from . import style


def plot_slices(slices: Slices, ax: Axes | None = None, *, max_slices: int = 40) -> Axes:
    """Plot each slice's mAP, or the difference of two detectors, with its confidence interval.

    The plot shows the mAP over the shared classes, or each slice's own if no class is shared.

    Parameters
    ----------
    slices : Slices
        Return value of `detection_eval.evaluate_slices` or `detection_eval.find_weak_slices`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    max_slices : int, default 40
        Maximum number of slices. Those with the lowest values are shown.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `slices` is not the result of a slice analysis.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate_slices("datasets/shapes", "datasets/shapes/results/eager", by="size")
    >>> plot_slices(result).get_title("left")
    'mAP by size'
    """
    if not isinstance(slices, Slices):
        raise InputError(
            f"slices must be returned by evaluate_slices(), got {type(slices).__name__}"
        )
    is_shared, is_paired = bool(slices.shared_classes), len(slices.results) > 1
    defined = [each for each in slices.slices if each.map is not None]
    estimates = np.array(
        [(each.difference or each).get_estimate(is_shared=is_shared) for each in defined], float
    ).reshape(-1, 3)
    indices = np.sort(np.argsort(estimates[:, 0], kind="stable")[:max_slices])
    shown = [defined[index] for index in indices]
    ax = style.prepare_row_axes(ax, slices.list_labels(shown), 0.3)
    values, lows, highs = estimates[indices].T
    rows = np.arange(len(shown))
    ax.hlines(rows, lows, highs, color=style.BLUE, linewidth=1.6)
    ax.plot(values, rows, "o", color=style.BLUE, markersize=5, clip_on=False)
    for row, each in enumerate(shown):
        text = format_count(each.object_count, "object")
        style.annotate_point(
            ax, text, (1, row), xycoords=("axes fraction", "data"), color=style.GRAY
        )
    if is_paired:
        ax.axvline(0, color=style.BLACK, linewidth=0.9, zorder=1)
    else:
        ax.set_xlim(0, 1)
    subject = "mAP of B minus mAP of A" if is_paired else "mAP"
    x_label = "mAP over each slice's own classes (none is shared)"
    if is_shared:
        x_label = f"mAP over the shared classes ({len(slices.shared_classes):,})"
    if is_paired:
        x_label = f"Difference in {x_label}"
    if slices.resampling:
        x_label += f", {slices.resampling.confidence * 100:g}% interval"
    title = f"{subject} by {style.truncate_name(slices.describe_keys())}"
    if len(shown) < len(defined):
        title += f" (lowest {len(shown)} of {len(defined):,})"
    return style.set_labels(ax, title if defined else "No slice to show", x_label)
