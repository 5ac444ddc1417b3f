"""LabelMe: one JSON file per image."""

from detection_eval.formats.base import Confidence, Format, SourceSample, Trait

lazy from . import reader


def detect_labelme(sample: SourceSample) -> Confidence:
    keys = sample.json_keys
    is_labelme = keys & {"shapes", "imagePath", "imageData"} and "images" not in keys
    return Confidence.HIGH if is_labelme or sample.path.is_dir() else Confidence.NONE


FORMAT = Format(
    name="labelme",
    suffixes=(".json",),
    detect=detect_labelme,
    read_ground_truth=lambda source, options: reader.read_ground_truth(source, options),
    read_detections=lambda source, options: reader.read_detections(source, options),
    traits=Trait.FILE_PER_IMAGE | Trait.NAMED_CLASSES | Trait.FIXED_BOX_FORMAT,
)
