"""Parquet: users' tables, and the stores that `convert` writes."""

from collections.abc import Sequence
from pathlib import Path

from detection_eval.formats.base import Capability, Confidence, Format, Tables, Trait, Writer

lazy from . import reader, store


def is_store(path: Path) -> bool:
    """Test whether `path` is a directory that `convert` wrote, or a file in one."""
    return ((path if path.is_dir() else path.parent) / "_images.parquet").is_file()


def write_parquet(tables: Tables, paths: Sequence[Path]) -> None:
    for table, path in zip(tables, paths, strict=True):
        store.write_store(table, path)


FORMAT = Format(
    name="parquet",
    suffixes=(".parquet",),
    detect=lambda sample: Confidence.HIGH,
    read_ground_truth=lambda source, options: reader.read_ground_truth(source, options),
    read_detections=lambda source, options: reader.read_detections(source, options),
    writer=Writer(title="Parquet", write=write_parquet, capabilities=~Capability.NONE),
    traits=Trait.TABULAR | Trait.UNIFORM_UNITS,
    find_dataset=lambda directory, is_detections: directory if is_store(directory) else None,
)
