"""A self-contained HTML report of metrics, curves and example errors."""

from .page import Report, report

__all__ = ["Report", "report"]
