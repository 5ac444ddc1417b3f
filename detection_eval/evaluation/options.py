"""The keyword options of the public functions, each declared once.

The command-line options, the YAML keys and the docstrings derive from `InputOptions`.
"""

import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict

from detection_eval._utils.arrays import Array
from detection_eval._utils.files import PathLike
from detection_eval.data.tables import Detections, GroundTruth, Names
from detection_eval.exceptions import InputError, build_choice_error, format_value
from detection_eval.formats.base import ColumnsOption
from detection_eval.formats.reading import parse_columns
from detection_eval.formats.registry import DETECTION_FORMATS, GROUND_TRUTH_FORMATS
from detection_eval.geometry.boxes import BOX_FORMATS, check_box_format
from detection_eval.protocol.definition import PROTOCOL_FIELDS, Protocol
from detection_eval.protocol.fields import create_choice_parser, parse_boolean

from .class_options import is_class_map_file, parse_class_list, read_class_map
from .conditions import parse_conditions
from .image_list import read_image_list


class ArrowStream(typing.Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self) -> object: ...


type LoadedData = Mapping[str, Any] | Sequence[Any] | Array | ArrowStream
type GroundTruthSource = PathLike | GroundTruth | LoadedData
type DetectionSource = PathLike | Detections | LoadedData
type ProtocolOption = str | Protocol | None
type Numbers = float | str | Sequence[float] | Array


class Option(NamedTuple):
    """How an input option is documented, and how it is parsed from a config."""

    metavar: str
    help: str
    parse: Callable[[Any], object] = str
    is_path: bool = False
    """Whether a string is a path, which a config resolves and no output may overwrite."""
    is_structured: bool = False
    """Whether `parse` also accepts a YAML list or mapping."""
    is_flag: bool = False
    is_repeatable: bool = False
    is_inline: Callable[[str], bool] | None = None
    """Tests whether a string is the value itself, although `is_path` is set."""

    def is_file(self, text: str) -> bool:
        """Return whether the value `text` is a path."""
        return self.is_path and not (self.is_inline and self.is_inline(text))


def _create_validator(parse: Callable[[Any], object]) -> Callable[[Any], object]:
    """Create a function that returns a value unchanged if `parse` accepts it."""

    def validate_value(value: Any) -> object:
        parse(value)
        return value

    return validate_value


def _parse_names(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise InputError(f"expected a path or a list of class names, not {format_value(value)}")
    return tuple(name.strip() for name in value)


_BOX_FORMAT = Option(
    "FORMAT",
    f"Box format of the detections: {', '.join(BOX_FORMATS)}. "
    "The prefix rel- means normalized coordinates.",
    check_box_format,
)
_NAMES = Option(
    "FILE",
    "Class names by index: a text file with one per line, or a YOLO data.yaml. "
    "In Python and YAML also a list.",
    _parse_names,
    is_path=True,
    is_structured=True,
)
_COLUMNS = Option(
    "SPEC",
    "Column roles of a detection table, as score=confidence,image=path, or the column names "
    "of a table without a header, as image,xmin,ymin,xmax,ymax,class,score.",
    parse_columns,
    is_structured=True,
)


class ReadingOptions(TypedDict, total=False):
    """How to read the ground truth and the detections. None selects the default."""

    split: Annotated[
        str | None,
        Option("NAME", "Dataset split to evaluate. Default: the split that the detections cover."),
    ]
    format: Annotated[
        str | None,
        Option(
            "NAME",
            f"File format of the detections: {', '.join(DETECTION_FORMATS)}. Default: detected.",
            create_choice_parser(DETECTION_FORMATS),
        ),
    ]
    box_format: Annotated[str | None, _BOX_FORMAT]
    names: Annotated[PathLike | Names | None, _NAMES]
    columns: Annotated[ColumnsOption | None, _COLUMNS]
    gt_format: Annotated[
        str | None,
        Option(
            "NAME",
            f"File format of the ground truth: {', '.join(GROUND_TRUTH_FORMATS)}. "
            "Default: detected.",
            create_choice_parser(GROUND_TRUTH_FORMATS),
        ),
    ]
    gt_box_format: Annotated[
        str | None, _BOX_FORMAT._replace(help="Box format of the ground truth.")
    ]
    gt_names: Annotated[
        PathLike | Names | None,
        _NAMES._replace(help="Class names of the ground truth. Default: those of the detections."),
    ]
    gt_columns: Annotated[
        ColumnsOption | None, _COLUMNS._replace(help="Column roles of a ground truth table.")
    ]
    images: Annotated[
        PathLike | None,
        Option(
            "DIR",
            "Image directory. Default: inferred from the dataset's directory structure.",
            is_path=True,
        ),
    ]


class SelectionOptions(TypedDict, total=False):
    """Which images, classes and objects to score. None selects all."""

    include_images: Annotated[
        PathLike | Collection[int | str] | Array | None,
        Option(
            "FILE",
            "Score only these images: a file with one id or file name per line. "
            "In Python and YAML also a list.",
            _create_validator(read_image_list),
            is_path=True,
            is_structured=True,
        ),
    ]
    skip_undetected_images: Annotated[
        bool | None,
        Option(
            "",
            "Score only the images on which every detector has a detection.",
            parse_boolean,
            is_flag=True,
        ),
    ]
    include_classes: Annotated[
        str | Collection[int | str] | None,
        Option(
            "A,B",
            "Score only these classes. In Python and YAML also a list.",
            partial(parse_class_list, "include_classes"),
            is_structured=True,
        ),
    ]
    exclude_classes: Annotated[
        str | Collection[int | str] | None,
        Option(
            "A,B",
            "Score all classes but these. In Python and YAML also a list.",
            partial(parse_class_list, "exclude_classes"),
            is_structured=True,
        ),
    ]
    class_map: Annotated[
        PathLike | Mapping[Any, int | str] | None,
        Option(
            "FROM=TO,...",
            "Rename or merge classes in both inputs: pairs such as truck=car,bus=car, or a YAML "
            "file of them. In Python and YAML also a mapping.",
            _create_validator(read_class_map),
            is_path=True,
            is_structured=True,
            is_inline=lambda text: not is_class_map_file(text),
        ),
    ]
    attributes: Annotated[
        PathLike | ArrowStream | None,
        Option(
            "FILE",
            "A table with an image column, whose other columns become image attributes.",
            is_path=True,
        ),
    ]
    where: Annotated[
        str | Sequence[str] | Mapping[str, Any] | None,
        Option(
            "KEY=VALUE",
            "Select by an attribute, also with !=, <, <=, > or >=; repeatable. Other images and "
            "detections are removed, and other objects are ignored.",
            _create_validator(parse_conditions),
            is_structured=True,
            is_repeatable=True,
        ),
    ]


class InputOptions(ReadingOptions, SelectionOptions, total=False):
    """How to read the inputs, and which part of them to score."""


class ProtocolOptions(TypedDict, total=False):
    """Overrides of the fields of `Protocol`, which documents them."""

    name: str
    iou: Numbers | None
    scheme: str | Sequence[float] | Array | None
    grid: str
    geometry: str | None
    sigmas: Numbers | None
    inclusive_pixels: bool
    strict_iou: bool
    single_precision: bool
    matcher: str
    iou_ties: str
    difficult: str
    crowd: str
    ignore_flag: str
    ignored_objects: str
    ties: str
    min_score: float | None
    max_detections: int | str | Sequence[int | str] | None
    cap_per: str
    size_ranges: str | Mapping[str, Sequence[float]] | Sequence[tuple[str, float, float]] | None
    range_ends: str
    size_from: str
    empty_shapes: str
    duplicate_objects: str
    federated: bool
    class_agnostic: bool
    empty_classes: str


class EvaluateOptions(InputOptions, ProtocolOptions, total=False):
    """The input options and the protocol overrides."""


INPUT_OPTIONS = frozendict[str, Option](
    (key, hint.__metadata__[0]) for key, hint in InputOptions.__annotations__.items()
)
SELECTION_OPTIONS = tuple(SelectionOptions.__annotations__)
DETECTOR_OPTIONS = tuple(key for key in INPUT_OPTIONS if f"gt_{key}" in INPUT_OPTIONS)
"""The input options that each detector may override."""
# For these fields None selects the protocol's value. For the others it is a value, or an error.
_OPTIONAL_OVERRIDES = ("iou", "scheme", "geometry")


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Validate the keywords, and return the input options and the protocol overrides."""
    input_options, overrides = {}, {}
    for key, value in options.items():
        if key in INPUT_OPTIONS:
            input_options[key] = value
        elif key not in ProtocolOptions.__optional_keys__:
            choices = (*INPUT_OPTIONS, *PROTOCOL_FIELDS)
            raise build_choice_error("input option or protocol field", key, choices)
        elif value is not None or key not in _OPTIONAL_OVERRIDES:
            overrides[key] = value
    return input_options, overrides


def document_options[Documented](
    options: type, *, exclude: Collection[str] = ()
) -> Callable[[Documented], Documented]:
    """Create a decorator that lists the keys of `options` in a NumPy-style docstring.

    They replace the line `**options` of its Parameters section. `exclude` names the keys that the
    function rejects or documents itself.
    """
    keys = [key for key in options.__annotations__ if key not in exclude]
    entries = [
        f"{key} : optional\n    {INPUT_OPTIONS[key].help}" for key in keys if key in INPUT_OPTIONS
    ]
    if fields := [key for key in keys if key not in INPUT_OPTIONS]:
        entries.append(f"{', '.join(fields)} : optional\n    Override that field of `Protocol`.")

    def expand_docstring(documented: Documented) -> Documented:
        if documented.__doc__:  # `python -OO` removes docstrings.
            section = "\n".join(["", *entries, ""])
            documented.__doc__ = documented.__doc__.replace("\n**options\n", section)
        return documented

    return expand_docstring
