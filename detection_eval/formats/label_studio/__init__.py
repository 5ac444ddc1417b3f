"""Label Studio: a JSON export of tasks."""

from detection_eval.formats.base import Confidence, Format, SourceSample, Trait

lazy from . import reader


def detect_label_studio(sample: SourceSample) -> Confidence:
    keys = sample.json_keys
    has_tasks = "data" in keys and keys & {"annotations", "completions", "predictions"}
    is_export = keys & {"from_name", "rectanglelabels"} or (has_tasks and "images" not in keys)
    return Confidence.HIGH if is_export else Confidence.NONE


FORMAT = Format(
    name="label-studio",
    suffixes=(".json",),
    detect=detect_label_studio,
    read_ground_truth=lambda source, options: reader.read_ground_truth(source, options),
    read_detections=lambda source, options: reader.read_detections(source, options),
    traits=Trait.NAMED_CLASSES | Trait.FIXED_BOX_FORMAT,
)
