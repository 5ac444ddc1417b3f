"""YAML runs: several detectors, protocols and schemes in one table."""

from .execution import run
from .result import RunResult

__all__ = ["RunResult", "run"]
