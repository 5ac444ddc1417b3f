"""Inputs that exceed each limit, which must be rejected within a memory and CPU time limit."""

import json
import resource
import subprocess
import time

from .harness import COMMAND, Harness

MEMORY_BYTES, CPU_SECONDS = 2 << 30, 10
VALID_FILES = {"gt/a.txt": "cat 0 0 9 9\n", "pred/a.txt": "cat 1 0 0 9 9\n"}
EVALUATE = ("evaluate", "gt", "pred")


def create_mask_files(image_size: int) -> dict:
    image = {"id": 1, "width": image_size, "height": image_size}
    row = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [0, 0, 9, 9],
        "score": 1,
        "segmentation": [[0, 0, image_size, 0, 0, image_size]],
    }
    return {
        "gt.json": json.dumps({"images": [image], "annotations": [row]}),
        "pred.json": json.dumps([row]),
    }


def create_stacked_files(box_count: int, step: int) -> dict:
    rows = [f"0 {step * n} 9 {step * n + 9}\n" for n in range(box_count)]
    return {
        "gt/a.txt": "".join(f"cat {row}" for row in rows),
        "pred/a.txt": "".join(f"cat 1 {row}" for row in rows),
    }


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(20))
CVAT = "<annotations><meta><task><stop_frame>9000000000</stop_frame></task></meta>"
CVAT += "<track label='a'/></annotations>"
# Title -> files (an integer is a sparse file's size), arguments, and the expected message.
CASES = {
    "a 17 GiB file": (
        {**VALID_FILES, "big.json": 17 << 30},
        ("evaluate", "gt", "big.json"),
        "limit",
    ),
    "a 5 MiB config": ({"run.yaml": 5 << 20}, ("run", "run.yaml"), "limit"),
    "YAML nested 100,000 deep": ({"run.yaml": "a: " + "[" * 100_000}, ("run", "run.yaml"), "limit"),
    "YAML aliases that expand 9^20 times": ({"run.yaml": ALIASES}, ("run", "run.yaml"), "limit"),
    "JSON nested 1,000,000 deep": (
        {**VALID_FILES, "deep.json": '[{"image_id": ' + '1, "x": ' + "[" * 10**6},
        ("evaluate", "gt", "deep.json"),
        "nested",
    ),
    "XML nested 1,000,000 deep": (
        {**VALID_FILES, "x/a.xml": "<annotation>" + "<a>" * 10**6},
        ("evaluate", "x", "pred"),
        "depth",
    ),
    "XML entities that expand 9^20 times": (
        {
            **VALID_FILES,
            "x/a.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e20;</annotation>',
        },
        ("evaluate", "x", "pred"),
        "entit",
    ),
    "a video of 9 billion frames": (
        {**VALID_FILES, "v.xml": CVAT},
        ("evaluate", "v.xml", "pred"),
        "frame",
    ),
    "a mask a million pixels wide": (
        create_mask_files(10**6),
        ("evaluate", "gt.json", "pred.json", "--geometry=mask"),
        "pixels",
    ),
    "a coordinate of 1e300": (
        {**VALID_FILES, "pred/a.txt": "cat 1 0 0 9 1e300"},
        EVALUATE,
        "limit",
    ),
    "10 billion nearby pairs in one image": (create_stacked_files(100_000, 20), EVALUATE, "limit"),
    "400 million overlapping pairs in one image": (
        create_stacked_files(20_000, 0),
        EVALUATE,
        "limit",
    ),
    "a billion IoU thresholds": (VALID_FILES, (*EVALUATE, "--iou=0:1:1e-9"), "1,000"),
    "a million recall points": (VALID_FILES, (*EVALUATE, "--scheme=999999-point"), "scheme"),
}


def set_resource_limits() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def run_suite(harness: Harness) -> None:
    for number, (title, (files, arguments, expected_message)) in enumerate(CASES.items()):
        if not harness.is_selected(f"Refusing {title}"):
            continue
        directory = harness.temporary_directory / str(number)
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with (directory / name).open("w") as file:
                file.write(content) if isinstance(content, str) else file.truncate(content)
        start = time.perf_counter()
        process = subprocess.run(
            [*COMMAND, *arguments],
            cwd=directory,
            capture_output=True,
            text=True,
            preexec_fn=set_resource_limits,
        )
        if process.returncode != 2 or expected_message not in process.stderr.lower():
            raise AssertionError(f"{title}: status {process.returncode}\n{process.stderr[-500:]}")
        harness.print_row(f"Refusing {title}", {"ours": time.perf_counter() - start}, "{:.2f} s")
