"""Set up .venv and evaluate the synthetic dataset, or pass arguments to `detection-eval`."""

import sys

from environment import PYTHON, ROOT, prepare_environment, run_command

if __name__ == "__main__":
    prepare_environment()
    shapes = ROOT / "datasets" / "shapes"
    arguments = sys.argv[1:] or ["evaluate", str(shapes), str(shapes / "results" / "careful")]
    sys.exit(run_command(PYTHON, "-m", "detection_eval", *arguments))
