"""Run the command line: `python -m detection_eval`."""

from .cli import main

main()
