"""Evaluation inside a training loop. The framework adapters are imported by module name."""

from .evaluator import Evaluator

__all__ = ["Evaluator"]
