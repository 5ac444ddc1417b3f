"""mmeval's detection metrics, as an oracle for the tests and a baseline for the benchmark.

mmeval's dispatcher writes into `typing.Union` on import, which Python no longer allows.
Only its other metrics use the dispatcher, so these two run unchanged without it.
"""

import sys
from types import SimpleNamespace

sys.modules["mmeval.core.dispatcher"] = SimpleNamespace(dispatch=lambda method: method)

from mmeval import OIDMeanAP, VOCMeanAP  # noqa: E402

__all__ = ["OIDMeanAP", "VOCMeanAP"]
