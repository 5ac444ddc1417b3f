"""Shared plot styling, applied per artist so that matplotlib's `rcParams` stay unchanged."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detection_eval._utils.text_tables import escape_control_characters

type LegendEntry = tuple[Artist, str]

# The Okabe-Ito palette, which is distinguishable under the common color vision deficiencies.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, ORANGE = COLORS[:2]
BLACK, GRAY, LIGHT_GRAY = "#22262B", "#8A9099", "#E6E8EB"
MARKERS = "osD^v"
_LINE_STYLES = ("-", (0, (5, 1.5)), (0, (1, 1.2)), (0, (5, 1.5, 1, 1.5)))
_MAX_NAME_LENGTH = 32
# In characters: the legend's width, and the handle and spacing that each entry adds to its label.
_LEGEND_WIDTH, _LEGEND_ENTRY_PADDING = 86, 7
_REGULAR_FONT_WEIGHT = 400


def get_line_style(index: int) -> dict[str, Any]:
    """Return the line properties of series `index`. Dash patterns differ for grayscale print."""
    return {
        "color": COLORS[index % len(COLORS)],
        "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
        "linewidth": 1.7,
    }


def get_marker_style(index: int) -> dict[str, Any]:
    return get_line_style(index) | {"marker": MARKERS[index % len(MARKERS)], "markersize": 4.5}


def prepare_axes(
    ax: Axes | None, width: float = 6.4, height: float = 4.4, grid_axis: Any = "both"
) -> Axes:
    """Style `ax`, or a new `Axes` of `width` by `height` inches."""
    if ax is None:
        ax = Figure((width, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GRAY)
    ax.tick_params(color=GRAY, labelsize=9)
    ax.set_axisbelow(True)
    if grid_axis:
        ax.grid(axis=grid_axis, color=LIGHT_GRAY, linewidth=0.7)
    return ax


def prepare_row_axes(ax: Axes | None, names: Sequence[str], row_height: float = 0.26) -> Axes:
    """Style `ax` with one labeled row for each of `names`, from top to bottom."""
    max_length = max(map(len, map(truncate_name, names)), default=0)
    ax = prepare_axes(ax, 5.6 + 0.06 * max_length, 1.3 + row_height * max(len(names), 2), "x")
    set_tick_labels(ax.yaxis, names)
    margin = 0.6 if len(names) > 1 else 1
    ax.set_ylim(len(names) - 1 + margin, -margin)
    ax.tick_params(axis="y", length=0)
    return ax


def truncate_name(name: str) -> str:
    """Elide the middle of a long name, since names often differ only in their suffix."""
    half_length = _MAX_NAME_LENGTH // 2
    if len(name) > _MAX_NAME_LENGTH:
        name = f"{name[:half_length]}…{name[1 - half_length :]}"
    return escape_control_characters(name)


def format_metric(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def set_labels(ax: Axes, title: str, x_label: str = "", y_label: str = "") -> Axes:
    ax.set_title(title, loc="left", fontsize=11, pad=9, **_get_text_properties([title]))
    ax.set_xlabel(x_label, fontsize=10, **_get_text_properties([x_label]))
    ax.set_ylabel(y_label, fontsize=10, **_get_text_properties([y_label]))
    return ax


def set_tick_labels(axis: Any, names: Sequence[str], **properties: Any) -> None:
    labels = list(map(truncate_name, names))
    axis.set_ticks(range(len(labels)), labels, **_get_text_properties(labels), **properties)


def annotate_point(ax: Axes, text: str, point: tuple[float, float], **properties: Any) -> None:
    """Draw `text`, by default to the right of `point`."""
    defaults = {"xytext": (4, 0), "textcoords": "offset points", "va": "center", "fontsize": 8.5}
    properties = {**_get_text_properties([text]), **defaults, **properties}
    ax.annotate(text, point, annotation_clip=False, **properties)


def add_legend(ax: Axes, entries: Sequence[LegendEntry]) -> None:
    """Add a legend below the axes, where it cannot cover data."""
    if not entries:
        return
    handles, labels = zip(*entries, strict=True)
    widths = [len(label) + _LEGEND_ENTRY_PADDING for label in labels]
    fits_one_row = sum(widths) <= _LEGEND_WIDTH
    # matplotlib drops labels that start with an underscore, so they are set after construction.
    legend = ax.legend(
        handles,
        ["-"] * len(labels),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4,
        ncols=len(labels) if fits_one_row else max(1, _LEGEND_WIDTH // max(widths)),
        frameon=False,
        fontsize=9,
        columnspacing=1.6,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **_get_text_properties([label]))


def _get_text_properties(texts: Iterable[str]) -> dict[str, Any]:
    """Return properties that disable mathtext and add fallback fonts for the glyphs of `texts`."""
    families = list(rcParams["font.family"])
    default_font = font_manager.findfont(font_manager.FontProperties())
    missing = {char for char in "".join(texts) if not char.isascii()}
    missing -= {char for char in missing if _has_glyph(default_font, char)}
    for font in _list_fallback_fonts() if missing else ():
        if covered := {char for char in missing if _has_glyph(font.fname, char)}:
            families.append(font.name)
            if not (missing := missing - covered):
                break
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def _list_fallback_fonts() -> list[font_manager.FontEntry]:
    """List non-italic fonts, sans-serif first. Last Resort has only placeholder glyphs."""
    fonts = (
        font
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and not font.name.replace(" ", "").startswith("LastResort")
    )
    return sorted(
        fonts,
        key=lambda font: ("Sans" not in font.name, font.weight != _REGULAR_FONT_WEIGHT, font.name),
    )


@cache
def _has_glyph(font_path: str, character: str) -> bool:
    try:
        return font_manager.get_font(font_path).get_char_index(ord(character)) != 0
    except OSError, RuntimeError:  # matplotlib's font cache can list an uninstalled font.
        return False
