"""Set up .venv and run the tests. Other arguments are passed to pytest."""

import argparse
import sys

from environment import PYTHON, ROOT, prepare_environment, run_command

# These need the `frameworks` dependency group (torch, Lightning, transformers), and Chromium.
FRAMEWORK_TESTS = ("tests/training/frameworks", "tests/reporting/browser")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--all", action="store_true", help=f"also run {' and '.join(FRAMEWORK_TESTS)}"
    )
    options, pytest_arguments = parser.parse_known_args()
    arguments = ["-q", "-n", "auto", "--maxprocesses=4"]
    if options.all:
        prepare_environment("test", "frameworks")
    else:
        prepare_environment("test")
        arguments += [f"--ignore={directory}" for directory in FRAMEWORK_TESTS]
    sys.exit(run_command(PYTHON, "-m", "pytest", *arguments, *pytest_arguments, cwd=ROOT))
