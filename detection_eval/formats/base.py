"""What a format declares, the options that its readers receive, and split selection."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Flag, IntEnum, auto
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from detection_eval._utils.files import read_head
from detection_eval.data.catalogs import Images, remove_image_suffix
from detection_eval.data.tables import Detections, GroundTruth, Names, Table
from detection_eval.exceptions import InputError, format_list, format_value

type ColumnsOption = str | Sequence[str] | Mapping[str, str | None]
type Columns = tuple[str, ...] | dict[str, str]
"""The column names of a table without a header, or a mapping from role to column name.

A role is any recognized column name. An empty column name leaves the role unassigned.
"""

_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<trainval>trainval)|(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id|idation)?)|(?P<test>test(?:ing)?))(?![a-z])"
)
_SPLIT_DIRECTORY = re.compile(r"(?:obj_)?[a-z]+(?:[-_]?\d{4}|[-_]dev\d*|_data)?", re.IGNORECASE)
HEAD_SIZE = 1 << 16
"""The number of characters of a file that detection reads."""
ALL_IMAGES = "all"
"""The split name for every file of a VOC `Annotations` directory, whatever `ImageSets` lists."""
_recorded_splits: ContextVar[set[str]] = ContextVar("recorded_splits")


@dataclass(frozen=True)
class ReadOptions:
    """The validated input options for one source."""

    format: str | None = None
    """The name of the requested format, or None if the format is detected."""
    box_format: str | None = None
    names: Names | None = None
    """Applied to numbered classes after reading, so most readers ignore it."""
    split: str | None = None
    geometry: str | None = None
    """The requested geometry. Shapes that it does not need are skipped."""
    images: Path | None = None
    columns: Columns | None = None
    attribute_keys: frozenset[str] = frozenset()
    """The attributes to read, where the source has them. `ALL_KEYS` requests every one."""
    ground_truth: GroundTruth | None = None
    """When detections are read: the ground truth that they will be scored against."""
    check_label_directory: Callable[[Path], None] | None = None
    """If the format was detected: rejects a directory that also has another format's labels."""

    @property
    def has_yolo_ground_truth(self) -> bool:
        """Whether the ground truth is YOLO's, so that text detections default to YOLO too."""
        return self.ground_truth is not None and self.ground_truth.box_format == "rel-cxcywh"

    @cached_property
    def images_in_directories(self) -> frozenset[str]:
        """The ground truth's images whose names have a directory, without their suffixes."""
        images = self.ground_truth.images if self.ground_truth is not None else None
        names = (images.files or map(str, images.ids)) if images is not None else ()
        return frozenset(remove_image_suffix(name) for name in names if "/" in name or "\\" in name)


class Confidence(IntEnum):
    """How well a source matches a format."""

    NONE = 0
    LOW = 1
    """Nothing but the suffix matches. A directory search skips such a JSON or CSV file."""
    MEDIUM = 2
    HIGH = 3


class Trait(Flag):
    """Properties of a format that determine how its files are found and its options applied."""

    NONE = 0
    FILE_PER_IMAGE = auto()
    """The reader takes a directory with one file per image, instead of a single file."""
    NAMED_CLASSES = auto()
    """Classes are names: a class `3` that `names` lists is that class, not the fourth."""
    NAMES_AID_PARSING = auto()
    """`names` distinguishes a class such as `limit 30` from a row with an extra field."""
    OPTIONAL_IMAGE_SIZES = auto()
    """Missing image sizes are read from an image directory near the labels."""
    FIXED_BOX_FORMAT = auto()
    """`box_format` has no effect."""
    LIMITED_BOX_FORMAT = auto()
    """`box_format` has no effect unless the reader returns a table in that box format."""
    TABULAR = auto()
    """`columns` applies."""
    UNIFORM_UNITS = auto()
    """One program writes the whole source, so it is not checked for mixed coordinate units."""


class Capability(Flag):
    """What a writer preserves besides boxes, classes and scores. `convert` warns of the rest."""

    NONE = 0
    ATTRIBUTES = auto()
    DIFFICULT = auto()
    CROWD = auto()
    """Without it, crowds are written as difficult if that is supported, and otherwise omitted."""
    IGNORE_FLAG = auto()
    IGNORE_REGIONS = auto()
    AREA = auto()
    SHAPES = auto()
    """Polygons, masks and keypoints."""
    SINGLE_RING_POLYGONS = auto()
    GEOMETRY = auto()
    """Whether the shapes or the boxes are scored by default."""
    UNITS = auto()
    """Pixel or normalized coordinates, so the writer receives the tables unscaled."""
    IMAGE_SIZES = auto()
    UNLISTED_IMAGES = auto()
    """Detections may refer to images that the ground truth does not list."""
    EMPTY_CLASSES = auto()
    FEDERATED_LABELS = auto()
    CLASS_GROUPS = auto()
    PROTOCOL = auto()
    ROW_ORDER = auto()
    """Without it, detections are read back in the order of the images' file names."""
    IMAGE_ORDER = auto()
    """Without it, images are read back in the order of `Writer.convert_images`."""


@dataclass(frozen=True)
class SourceSample:
    """The part of a source that format detection inspects. Each file is read at most once."""

    path: Path
    suffix: str
    """The suffix that the content implies or, for a directory, that of its label files."""
    options: ReadOptions = field(default_factory=ReadOptions)
    is_detections: bool = False
    text_files: Mapping[str, str] = field(default_factory=dict)
    """For `.txt`: the paths of the label files, by relative path without suffix."""
    text_rows: Sequence[list[str]] = ()
    """For `.txt`: the tokens of the first numeric rows of the first few files."""

    @cached_property
    def head(self) -> str:
        """The first `HEAD_SIZE` characters of a file. Empty for a directory."""
        return read_head(self.path, HEAD_SIZE) if self.path.is_file() else ""

    @cached_property
    def json_keys(self) -> KeysView[str]:
        """The distinct JSON keys in `head`, at any depth, as an ordered set."""
        return dict.fromkeys(re.findall(r'"(\w+)"\s*:', self.head)).keys()

    def has_mostly(self, predicate: Callable[[list[str]], object]) -> bool:
        """Test whether most `text_rows` match, so one invalid row does not change the format."""
        return 2 * sum(bool(predicate(row)) for row in self.text_rows) > len(self.text_rows)


type Tables = tuple[GroundTruth] | tuple[GroundTruth, Detections]


@dataclass(frozen=True, kw_only=True)
class Writer:
    """How `convert` writes a format, and what the output preserves."""

    title: str
    """The format's name in warnings."""
    write: Callable[[Tables, Sequence[Path]], Sequence[str] | None]
    """Writes each table to its path, and may return warnings. The tables share their catalogs."""
    suffix: str = ""
    """The suffix of the output paths. Empty for directories."""
    capabilities: Capability = Capability.NONE
    default_protocol: str = "coco"
    """The protocol under which the output is scored by default."""
    convert_images: Callable[[Images], Images] | None = None
    """Returns the catalog that reading the output gives, if it is not keyed by file name."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """Everything that the package knows about one file format.

    Every format's module is imported before detection, so it must import heavy libraries lazily.
    Readers return rows as stored. Validation, class naming and alignment happen afterwards.
    """

    name: str
    """The value of `format`, `gt_format` and `to`."""
    suffixes: tuple[str, ...]
    """The lowercase suffixes of the label files, which a directory search looks for."""
    detect: Callable[[SourceSample], Confidence]
    """Rates a source that has one of the suffixes."""
    read_ground_truth: Callable[[Any, ReadOptions], GroundTruth] | None = None
    read_detections: Callable[[Any, ReadOptions], Detections] | None = None
    writer: Writer | None = None
    traits: Trait = Trait.NONE
    config_suffixes: tuple[str, ...] = ()
    """The suffixes of files that describe a dataset. They are read, but not searched for."""
    find_dataset: Callable[[Path, bool], Path | None] | None = None
    """Maps (directory, is_detections) to the source to read, if the directory is a dataset root."""
    reject_lookalikes: Callable[[SourceSample], None] | None = None
    """Raises for a detected source that is in a similar but unsupported format."""


def create_rereader(
    read: Callable[[Any, ReadOptions], Table], source: Any, options: ReadOptions
) -> Callable[[str], Table]:
    """Create a picklable `reread`, which reads `source` for another geometry."""
    return partial(_read_with_geometry, read, source, options)


def _read_with_geometry(
    read: Callable[[Any, ReadOptions], Table], source: Any, options: ReadOptions, geometry: str
) -> Table:
    return read(source, replace(options, geometry=geometry))


def is_split_directory(name: str) -> bool:
    """Test whether `name` is that of a split's directory, such as `val2017` or `obj_train_data`."""
    return classify_split(name) is not None and _SPLIT_DIRECTORY.fullmatch(name) is not None


def classify_split(name: str) -> str | None:
    """Return the standard split in `name`, such as `val` for `valid` or `instances_val2017`."""
    match = _SPLIT.search(name.lower())
    return match and match.lastgroup


@contextmanager
def record_splits(splits: set[str]) -> Iterator[None]:
    """Add to `splits` the split names of the sources that are read, even if reading then fails."""
    token = _recorded_splits.set(splits)
    try:
        yield
    finally:
        _recorded_splits.reset(token)


def register_splits(names: Iterable[str]) -> None:
    """Report a source's splits to the enclosing `record_splits`, if there is one."""
    _recorded_splits.get(set()).update(names)


def choose_split(
    available: Collection[str], requested: str | None, source: object, default: str = "test"
) -> str:
    """Return the `requested` split, else `default`, else `test` or `val`, else the only one."""
    register_splits(available)
    for name in (requested,) if requested else (default, "test", "val"):
        if (split := find_split(available, name)) is not None:
            return split
    if requested is None and len(available) == 1:
        return next(iter(available))
    reason = f"no split {format_value(requested)}" if requested else "no single test or val split"
    raise InputError(
        f"{source} has {reason}. Choose one with split (--split): "
        f"{format_list(sorted(available), 12)}"
    )


def find_split(available: Collection[str], requested: str) -> str | None:
    """Return the split named `requested` or, failing that, its only alias in `available`."""
    if requested in available:
        return requested
    lowercase = requested.lower()
    standard_name = classify_split(lowercase) if lowercase.isalpha() else None
    matches = (
        [name for name in available if name.lower() == lowercase]
        or [name for name in available if name.lower().endswith(f"_{lowercase}")]
        or [name for name in available if standard_name and classify_split(name) == standard_name]
    )
    return matches[0] if len(matches) == 1 else None


def build_missing_score_error(location: object, hint: str) -> InputError:
    return InputError(
        f"{location}: the score is missing. {hint}. If this is the ground truth, pass it first"
    )


def build_unsupported_error(path: Path, description: str) -> InputError:
    return InputError(
        f"{path}: unsupported format: {description}. Unpack or convert it to a directory or a "
        "JSON, XML, CSV, Parquet, YAML or text file in a format that docs/formats.md lists"
    )
