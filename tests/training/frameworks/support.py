"""Start real jobs on loopback, and run the documented torch examples."""

import os
import re
import subprocess
import sys

from tests.conftest import ROOT


def run_python(*arguments, processes=1):
    """Run Python from the repository's root, under torchrun for several processes."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launcher = [*torchrun, f"--nproc-per-node={processes}"] if processes > 1 else []
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    process = subprocess.run(
        [sys.executable, *launcher, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_documented_example(containing, **namespace):
    page = (ROOT / "docs" / "training.md").read_text("utf-8")
    blocks = re.findall(r"^```python notest\n(.*?)^```$", page, re.M | re.S)
    (block,) = (block for block in blocks if containing in block)
    exec(compile(block, "training.md", "exec"), namespace)
    return namespace
