"""PASCAL VOC: XML annotations, and the devkit's results files."""

from pathlib import Path

from detection_eval._utils.files import find_subdirectory
from detection_eval.formats.base import Capability, Confidence, Format, SourceSample, Trait, Writer

lazy from . import devkit, reader, writer


def detect_devkit(sample: SourceSample) -> Confidence:
    return Confidence.HIGH if devkit.has_class_files(sample) else Confidence.NONE


def _find_dataset(directory: Path, is_detections: bool) -> Path | None:
    subdirectories = (find_subdirectory(directory, name) for name in ("Annotations", "ImageSets"))
    return directory if not is_detections and all(subdirectories) else None


FORMAT = Format(
    name="voc",
    suffixes=(".xml",),
    detect=lambda sample: Confidence.LOW,  # Any XML that no other format claims.
    read_ground_truth=lambda source, options: reader.read_ground_truth(source, options),
    read_detections=lambda source, options: reader.read_detections(source, options),
    writer=Writer(
        title="VOC",
        write=lambda tables, paths: writer.write_voc(tables, paths),
        capabilities=Capability.ATTRIBUTES
        | Capability.DIFFICULT
        | Capability.IMAGE_SIZES
        | Capability.ROW_ORDER,
        default_protocol="voc2012",
    ),
    traits=Trait.FILE_PER_IMAGE | Trait.NAMED_CLASSES | Trait.OPTIONAL_IMAGE_SIZES,
    find_dataset=_find_dataset,
)
DEVKIT_FORMAT = Format(
    name="devkit",
    suffixes=(".txt",),
    detect=detect_devkit,
    read_detections=lambda source, options: devkit.read_detections(source, options),
)
