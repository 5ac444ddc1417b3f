"""Write ground truth and detections in another format, and report what that format cannot store."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ._utils.files import PathLike
from ._utils.output_files import (
    OutputType,
    matches_signature,
    resolve_path,
    select_paths,
    write_atomically,
)
from ._utils.text_tables import Column, TableDisplay, TextTable
from .data.attribute_columns import ALL_KEYS
from .data.catalogs import Images
from .data.class_alignment import align_classes
from .data.image_alignment import align_images
from .data.image_files import find_image_directory, read_missing_sizes
from .data.selection_record import NO_SELECTION, Selection
from .data.tables import Detections, GroundTruth, SkippedShapes
from .data.units import align_units, convert_to_pixels
from .evaluation.geometry_selection import warn_about_unused_shapes
from .evaluation.inputs import load_inputs
from .evaluation.options import (
    INPUT_OPTIONS,
    DetectionSource,
    GroundTruthSource,
    InputOptions,
    document_options,
)
from .exceptions import InputError, build_choice_error, format_count, format_list
from .formats.base import Capability, Tables, Writer
from .formats.common.writing import get_flags, has_single_rings, list_image_names
from .formats.registry import WRITERS
from .geometry.boxes import compute_width_height

_STORE_FILE_NAME = re.compile(
    r"(?:part-\d{5,}|_images|_verified|_partial|_ignore_regions)\.parquet"
)
_AREA_TOLERANCE = 1e-6  # Relative. It allows for an area that was computed in float32.


@dataclass(frozen=True, repr=False)
class Conversion(TableDisplay):
    """The output of `convert`.

    Attributes
    ----------
    format : str
        The target format.
    ground_truth : Path
        The ground truth file or directory.
    detections : Path or None
        The detections file or directory, if detections were converted.
    images : int
        The number of images.
    boxes : dict of str to int
        The number of boxes in "ground_truth" and, if converted, in "detections".
    warnings : tuple of str
        Warnings from reading the inputs, then what the target format cannot store.
    selection : Selection
        The selection of images and classes that was written. False if there is none.
    """

    format: str
    ground_truth: Path
    detections: Path | None
    images: int
    boxes: Mapping[str, int]
    warnings: tuple[str, ...]
    selection: Selection = NO_SELECTION

    def to_tables(self) -> list[TextTable]:
        """Return the table that `print` shows."""
        columns = [Column("side"), Column("boxes", ",d"), Column("path")]
        rows = [
            [role.replace("_", " "), box_count, str(getattr(self, role))]
            for role, box_count in self.boxes.items()
        ]
        title = f"Wrote {self.format} for {format_count(self.images, 'image')}"
        selection = [f"Selection: {self.selection.describe()}."] if self.selection else []
        return [TextTable(columns, rows, None, [title, *selection])]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable data that `convert --json` prints."""
        outputs = {
            role: {"path": str(getattr(self, role)), "boxes": box_count}
            for role, box_count in self.boxes.items()
        }
        return {
            "format": self.format,
            "images": self.images,
            **outputs,
            "selection": self.selection.to_dict() if self.selection else None,
            "warnings": list(self.warnings),
        }


@document_options(InputOptions)
def convert(
    truth: GroundTruthSource,
    detections: DetectionSource | None = None,
    *,
    output: PathLike,
    to: str = "parquet",
    geometry: str | None = None,
    **options: Unpack[InputOptions],
) -> Conversion:
    """Convert ground truth, and optionally detections, to another file format.

    Parameters
    ----------
    truth : path, GroundTruth, DataFrame or parsed COCO JSON
        The annotations, as in `evaluate`.
    detections : path, Detections, DataFrame or parsed COCO JSON, optional
        The detector's output.
    output : path
        The directory in which to write `ground_truth` and `detections`.
    to : {"parquet", "coco", "voc", "yolo", "csv"}, default "parquet"
        The target format. Only Parquet stores everything that a score depends on.
    geometry : {"box", "polygon", "mask", "keypoints"}, optional
        The shapes to keep from a source that also has boxes, such as a COCO file.
    **options

    Returns
    -------
    Conversion
        The output paths, and warnings that list what the target format cannot store.

    Raises
    ------
    InputError
        If an input or option is invalid, the format needs image sizes that are unknown, or the
        output would overwrite anything but an earlier Parquet conversion.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     conversion = convert("datasets/shapes", output=directory, to="coco")
    >>> conversion.ground_truth.name, conversion.images
    ('ground_truth.json', 60)
    """
    if (format_name := to.strip().lower()) not in WRITERS:
        raise build_choice_error("format to convert to", to, WRITERS)
    if unknown_keys := [key for key in options if key not in INPUT_OPTIONS]:
        raise build_choice_error("option", unknown_keys[0], INPUT_OPTIONS)
    writer = WRITERS[format_name]
    roles = ["ground_truth"] if detections is None else ["ground_truth", "detections"]
    paths = [Path(output) / f"{role}{writer.suffix}" for role in roles]
    inputs = [truth, detections, *options.values()]
    _check_outside_inputs(paths, inputs)
    # The other formats have no marker that distinguishes a conversion from a user's labels.
    replaceable = OutputType("a Parquet store", _is_parquet_store)
    with write_atomically(paths, replaceable, inputs) as temporary_paths:
        keep_units = Capability.UNITS in writer.capabilities
        tables = _read_tables(truth, detections, {**options, "geometry": geometry}, keep_units)
        writer_warnings = writer.write(tables, temporary_paths) or ()
    return Conversion(
        format=format_name,
        ground_truth=paths[0],
        detections=None if detections is None else paths[1],
        images=len(tables[0].images),
        boxes=dict(zip(roles, map(len, tables), strict=True)),
        warnings=(
            *(warning for table in tables for warning in table.warnings),
            *(
                f"The {writer.title} files do not hold {loss}."
                for loss in _list_losses(tables, writer)
            ),
            *writer_warnings,
        ),
        selection=tables[0].selection,
    )


def _check_outside_inputs(paths: Sequence[Path], inputs: Sequence[object]) -> None:
    for source in select_paths(inputs):
        for path in paths:
            if resolve_path(source) in resolve_path(path).parents:
                raise InputError(
                    f"{path} would lie inside the input {source}, and be read with it next time; "
                    "set output (-o) to another directory"
                )


def _is_parquet_store(path: Path) -> bool:
    return matches_signature(path / "_images.parquet", r"(?s)PAR1.*detection_eval") and all(
        _STORE_FILE_NAME.fullmatch(entry.name) for entry in path.iterdir()
    )


def _read_tables(
    ground_truth_source: GroundTruthSource,
    detection_source: DetectionSource | None,
    options: Mapping[str, Any],
    keep_units: bool,
) -> Tables:
    """Read tables with shared catalogs, and with every size that the image files provide."""
    sources = [] if detection_source is None else [detection_source]
    inputs = load_inputs(
        ground_truth_source, sources, None, options, fit_limit=False, attribute_keys=ALL_KEYS
    )
    ground_truth, detections = inputs.ground_truth, next(iter(inputs.detections), None)
    if any(table.unselected is not None for table in (ground_truth, *inputs.detections)):
        raise InputError(
            "where (--where) on an object attribute ignores objects, which no format stores; "
            "convert without it, and set it when evaluating"
        )
    if keys := sorted(ground_truth.ambiguous_keys - ground_truth.images.attributes.keys()):
        ground_truth = ground_truth.add_warning(
            f"No image has two objects with a value of {format_list(keys)}, so these are written "
            "as object attributes. For image attributes, pass them with attributes (--attributes)."
        )
    if detections is not None:
        # Nothing is scored here: `_list_shape_losses` reports the shapes that are not written.
        scoring_warnings = warn_about_unused_shapes(replace(detections, warnings=())).warnings
        warnings = tuple(item for item in detections.warnings if item not in scoring_warnings)
        detections = replace(detections, warnings=warnings)
        ground_truth, detections = align_classes(*align_images(ground_truth, detections))
    images = ground_truth.images
    if (
        isinstance(ground_truth_source, str | os.PathLike)
        and images.directory is None
        and (directory := find_image_directory(Path(ground_truth.source)))
    ):
        images = replace(images, directory=str(directory))
    images = read_missing_sizes(images, np.arange(len(images)))
    ground_truth = replace(ground_truth, images=images)
    if detections is None:
        return (ground_truth if keep_units else convert_to_pixels(ground_truth),)
    detections = replace(detections, images=images)
    scaled_tables = align_units(ground_truth, detections)  # Also rejects incompatible units.
    return (ground_truth, detections) if keep_units else scaled_tables


def _list_losses(tables: Tables, writer: Writer) -> Iterator[str]:
    """Describe what `writer` cannot store of these tables, and how that may change the score."""
    missing, protocol = ~writer.capabilities, tables[0].default_protocol
    yield from _list_shape_losses(tables, missing)
    yield from _list_object_losses(tables[0], missing)
    yield from _list_dataset_losses(tables[0], missing)
    keys = [*tables[0].images.attributes, *(key for table in tables for key in table.attributes)]
    if Capability.ATTRIBUTES in missing and keys:
        yield f"the attributes {format_list(dict.fromkeys(keys))}"
    if Capability.PROTOCOL in missing and protocol != writer.default_protocol:
        yield f"the default protocol: add --protocol {protocol} for the same rules"
    if len(tables) == 2 and Capability.IMAGE_ORDER in missing and _reorders_ties(tables[1], writer):
        yield "the order of detections with equal scores, which can change AP slightly"


def _list_shape_losses(tables: Tables, missing: Capability) -> Iterator[str]:
    shapes = [table.shapes for table in tables if table.shapes is not None]
    if Capability.SINGLE_RING_POLYGONS not in missing:
        shapes = [column for column in shapes if not has_single_rings(column)]
    if Capability.SHAPES in missing and shapes:
        yield "the shapes: only their boxes are written"
    elif Capability.GEOMETRY in missing and (last_shapes := tables[-1].shapes) is not None:
        yield f"the choice of geometry: add --geometry {last_shapes.kind} for the same rules"
    rereaders = [table.reread for table in tables if table.shapes is None]
    if geometries := [item.geometry for item in rereaders if isinstance(item, SkippedShapes)]:
        hint = f": to keep them, set geometry (--geometry {geometries[-1]})"
        yield f"the shapes that accompany the boxes{'' if Capability.SHAPES in missing else hint}"


def _list_object_losses(table: GroundTruth, missing: Capability) -> Iterator[str]:
    difficult_count, ignore_count, crowd_count = (
        int(get_flags(table, flags).sum()) for flags in (table.difficult, table.ignore, table.crowd)
    )
    if Capability.DIFFICULT in missing and difficult_count:
        objects = format_count(difficult_count, "object")
        yield f"the difficult flag: {objects} will now count like any other"
    if Capability.IGNORE_FLAG in missing and ignore_count:
        objects = format_count(ignore_count, "object")
        yield f"the ignore flag of {objects}, which ignore_flag=ignore uses"
    if Capability.IGNORE_REGIONS in missing and table.ignore_regions:
        regions = format_count(len(table.ignore_regions), "ignore region")
        yield f"{regions}: detections inside will be false positives"
    if Capability.CROWD in missing and crowd_count:
        yield f"crowds: {crowd_count:,} " + (
            "are omitted, and detections on them will be false positives"
            if Capability.DIFFICULT in missing
            else "became difficult, so the coco protocol will ignore fewer detections"
        )
    if Capability.AREA in missing and table.area is not None:
        width, height = compute_width_height(table.coordinates, table.box_format)
        if (np.abs(table.area - width * height) > _AREA_TOLERANCE * table.area).any():
            yield "the annotated areas: size ranges will use the areas of the boxes"


def _list_dataset_losses(table: GroundTruth, missing: Capability) -> Iterator[str]:
    if Capability.IMAGE_SIZES in missing and not table.is_normalized:
        yield "image sizes: set images (--images) to score by size or under a VOC protocol"
    if Capability.EMPTY_CLASSES in missing:
        object_counts = np.bincount(table.label, minlength=len(table.classes))
        if (empty_classes := np.flatnonzero(object_counts == 0)).size:
            names = format_list(table.classes.names[index] for index in empty_classes)
            yield f"classes without objects ({names}), which count only under empty_classes=zero"
    is_federated = table.verified is not None or table.partial is not None
    if Capability.FEDERATED_LABELS in missing and is_federated:
        yield "which classes were verified in each image, as LVIS and Open Images scoring needs"
    if Capability.CLASS_GROUPS in missing and table.class_groups:
        yield f"the class groups ({format_list(table.class_groups)})"
    if Capability.UNLISTED_IMAGES in missing and not table.images.is_complete:
        yield "images that have neither a label file nor a detection here"


def _reorders_ties(detections: Detections, writer: Writer) -> bool:
    """Test whether a class's equal scores on different images could rank in another order."""
    order = np.lexsort((detections.score, detections.label))
    image, label, score = detections.image[order], detections.label[order], detections.score[order]
    is_tied = (label[1:] == label[:-1]) & (score[1:] == score[:-1]) & (image[1:] != image[:-1])
    first, second = image[:-1][is_tied], image[1:][is_tied]
    images = detections.images
    if writer.convert_images is None:
        written = Images.from_files(list_image_names(images))
    else:
        written = writer.convert_images(images)
    was_earlier = images.ranks[first] < images.ranks[second]
    if (was_earlier != (written.ranks[first] < written.ranks[second])).any():
        return True
    if Capability.ROW_ORDER in writer.capabilities:
        return False
    # The dot that starts the suffix affects the order of the file names.
    file_ranks = np.argsort(np.argsort([f"{stem}.txt" for stem in written.ids]))
    return not (file_ranks[first] < file_ranks[second]).all()
