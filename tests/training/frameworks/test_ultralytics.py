"""Ultralytics patches Pillow, NumPy and torch when it is imported, so it runs in subprocesses."""

import subprocess
import sys

from tests.conftest import ROOT

from .support import run_python


def test_results_equal_ultralytics_in_one_process(tmp_path):
    cases = "tests/training/frameworks/ultralytics_cases.py"
    arguments = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/runs", cases]
    subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=ROOT, check=True, timeout=300)


def test_rank_zero_receives_images_of_all_ranks(tmp_path):
    output = run_python("-m", "tests.training.frameworks.ultralytics_cases", tmp_path, processes=2)
    assert output.count("on_result: rank 0, 7 images") == output.count("on_result:") == 1
