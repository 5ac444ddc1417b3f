"""Plot and report options, importable by `--help` without matplotlib."""

PLOT_KINDS = ("pr", "schemes", "score", "ap", "iou", "confusion", "errors", "explain", "compare")
PLOT_FILE_TYPES = ("png", "svg", "pdf")
# This many images keep a report under 5 MB, and fill rows of two, three or four.
DEFAULT_GALLERY_SIZE = 72
