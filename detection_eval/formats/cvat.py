"""Read CVAT XML 1.1, for images and for video."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse, pairwise
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval._utils.files import read_bytes
from detection_eval.data.attribute_columns import Attributes, is_named
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_count, format_value

from .base import (
    Confidence,
    Format,
    ReadOptions,
    SourceSample,
    Trait,
    choose_split,
    classify_split,
    create_rereader,
    find_split,
)
lazy from .common import bitmaps
lazy from .common.annotation_builder import (
    AnnotationBuilder,
    Ring,
    build_ellipse,
    build_rectangle,
    rotate_ring,
)
lazy from .common.arrow import parse_floats, parse_size
lazy from .common.attribute_records import parse_attribute_records
lazy from .common.xml_parser import Element, create_parser, parse_xml

_FIELDS = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}
_TYPES_WITHOUT_AREA = ("polyline", "points", "skeleton", "cuboid")
_SCORE_ATTRIBUTES = ("score", "confidence")
_TRUE_VALUES = ("1", "1.0", "true", "yes")
# A few bytes of XML can declare any number of frames and interpolated boxes. These bound memory.
_MAX_FRAME_NUMBER = 5_000_000
_MAX_INTERPOLATED_BOXES = 20_000_000
# Allows zero padding, and rejects a string that is too long for `int`.
_MAX_FRAME_DIGITS = 12
# The root element starts within this many characters.
_HEAD_LENGTH = 4096


def detect_cvat(sample: SourceSample) -> Confidence:
    head = sample.head[:_HEAD_LENGTH].replace("\0", "")  # Without null bytes, UTF-16 matches too.
    is_cvat = re.search(r"<annotations[\s>/]", head) and "<object" not in head
    return Confidence.HIGH if is_cvat else Confidence.NONE


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    export = _Export(source, options.attribute_keys, with_scores=False)
    split = None
    if any(map(classify_split, export.subsets)) or (options.split and export.subsets):
        split = choose_split(export.subsets, options.split, source)
    # A project also declares labels for tags, lines and the points of skeletons.
    declared_classes = [
        label.findtext("name") or ""
        for label in export.root.iterfind("meta/*/labels/label")
        if label.findtext("type") not in (*_TYPES_WITHOUT_AREA, "tag")
        and not label.findtext("parent")
    ]
    ground_truth = export.read_shapes(split).build_ground_truth(
        options.geometry,
        create_rereader(read_ground_truth, source, options),
        filter(str.strip, declared_classes),
    )
    images = replace(ground_truth.images, attributes=export.build_image_attributes())
    return replace(ground_truth, images=images, attributes=export.build_attributes(), split=split)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    export = _Export(source, options.attribute_keys, with_scores=True)
    split = None if options.ground_truth is None else options.ground_truth.split
    builder = export.read_shapes(find_split(export.subsets, split) if split else None)
    detections = builder.build_detections(
        options.geometry,
        create_rereader(read_detections, source, options),
        "Add an attribute named score to each shape",
    )
    return replace(detections, attributes=export.build_attributes())


FORMAT = Format(
    name="cvat",
    suffixes=(".xml",),
    detect=detect_cvat,
    read_ground_truth=read_ground_truth,
    read_detections=read_detections,
    traits=Trait.NAMED_CLASSES | Trait.FIXED_BOX_FORMAT,
)


class _Export:
    def __init__(self, path: Path, attribute_keys: frozenset[str], *, with_scores: bool) -> None:
        self.attribute_keys, self.with_scores = attribute_keys, with_scores
        self._records: dict[int, dict[str, str | None]] = {}
        """The attributes of each row, if any are requested."""
        self._tags: list[tuple[int, Element]] = []
        """Each <tag> with its image."""
        self.path, self.root = path, parse_xml(read_bytes(path), path, create_parser())
        if self.root.tag != "annotations":
            raise InputError(f"{path}: the root is <{self.root.tag}>, not CVAT's <annotations>")
        self.builder = AnnotationBuilder(
            path, lambda _, line: f"{path}, line {line}", boxes_bound_groups=True
        )
        self.has_tracks = self.root.find("track") is not None
        self.subsets = {i.get("subset") or "default" for i in self.root.iterchildren("image")}

    def read_shapes(self, subset: str | None) -> AnnotationBuilder:
        for element in self.root:
            if element.tag not in ("version", "meta", "image", "track", "tag"):
                raise InputError(f"{self._locate(element)}: unexpected element <{element.tag}>")
        for element in self.root.iterchildren("image"):
            if subset in (None, element.get("subset") or "default"):
                if not (name := element.get("name")):
                    raise InputError(f"{self._locate(element)}: the <image> has no name; add it")
                size = (parse_size(element.get(dimension)) for dimension in ("width", "height"))
                image = self.builder.add_image(name, *size)
                for shape in filterfalse(_is_outside, element):
                    self._add_shape(image, shape, shape.get("label") or "")
        if self.has_tracks:
            self._read_tracks()
        return self.builder

    def build_attributes(self) -> Attributes:
        return parse_attribute_records(list(self._records.values()), self.attribute_keys)

    def build_image_attributes(self) -> Attributes:
        """Build a flag for each tag's label, and a column for each of its attributes."""
        if not self.attribute_keys:
            return frozendict()
        tags = [
            (image, tag, tag.get("label") or "", _read_attributes(tag)) for image, tag in self._tags
        ]
        flags = dict.fromkeys((label for _, _, label, _ in tags), "false")
        pairs = {(label, name) for _, _, label, values in tags for name in values}
        object_keys = {key for record in self._records.values() for key in record}
        name_counts = Counter([*object_keys, *(name for _, name in pairs)])
        records: list[dict[str, str | None]] = [{} for _ in self.builder.files]
        for image, tag, label, values in tags:
            # A tag `weather` often has one attribute of the same name, which replaces its flag.
            if (label, label) in pairs:
                flags.pop(label, None)
            else:
                records[image][label] = "true"
            for name, value in values.items():
                is_unique = name == label or (name_counts[name] == 1 and name not in flags)
                key = name if is_unique else f"{label}.{name}"
                if records[image].setdefault(key, value) != value and is_named(
                    key, self.attribute_keys
                ):
                    raise InputError(
                        f"{self._locate(tag)}: the image has another tag with a different "
                        f"{format_value(name)}; remove one"
                    )
        return parse_attribute_records([flags | record for record in records], self.attribute_keys)

    def _add_attributes(self, row: int, shape: Element) -> None:
        """Record a shape's attributes, and its track's. In a group, the first shape's apply."""
        parent = cast(Element, shape.getparent())
        values = _read_attributes(parent) if parent.tag == "track" else {}
        values = {"occluded": shape.get("occluded")} | values | _read_attributes(shape)
        own_names = ("difficult", "is_crowd", *(_SCORE_ATTRIBUTES if self.with_scores else ()))
        record = {name: value for name, value in values.items() if name.lower() not in own_names}
        self._records[row] = record | self._records.get(row, {})

    def _read_tracks(self) -> None:
        """Add each frame as an image, with the name that CVAT gives it in a frame export."""
        if self.builder.files or len(self.root.findall("meta/project/tasks/task")) > 1:
            raise InputError(f"{self.path}: tracks of several tasks; export as CVAT for images")
        size = [
            parse_size(self.root.findtext(f"meta//original_size/{s}")) for s in ("width", "height")
        ]
        video = _Video(self.root, self._locate)
        image_by_frame = {n: self.builder.add_image(f"frame_{n:06}", *size) for n in video.frames}
        for tag in self.root.iterchildren("tag") if self.attribute_keys else ():
            if (image := image_by_frame.get(video.parse_frame(tag))) is not None:
                self._tags.append((image, tag))
        for segment in video.segments:
            if len(segment.frames) == 1 or segment.shape.tag in _TYPES_WITHOUT_AREA:
                self._add_shape(image_by_frame[segment.frames[0]], segment.shape, segment.label)
            else:
                rings = self._interpolate_rings(segment)
                for frame, ring in zip(segment.frames, rings, strict=True):
                    self._add_shape(image_by_frame[frame], segment.shape, segment.label, ring)
        if count := sum(len(s.frames) - 1 for s in video.segments):
            self.builder.warnings.append(
                f"{self.path} has only keyframes, so {format_count(count, 'shape')} between them "
                "had to be interpolated."
            )

    def _interpolate_rings(self, segment: _TrackSegment) -> list[Ring]:
        """Interpolate the segment's shape linearly, and return one ring per frame."""
        _, shape, frames, end = segment
        first, last = (self._parse_ring(s.tag, s) for s in (shape, shape if end is None else end))
        if first == last:
            return [first] * len(frames)
        if shape.tag != "box" or (len(first), len(last)) != (4, 4):
            raise InputError(
                f"{self._locate(shape)}: the track skips frames, and only axis-aligned boxes "
                "are interpolated. Export it from CVAT, which writes every frame"
            )
        weights = ((frame - frames.start) / (frames.stop - frames.start) for frame in frames)
        return [
            [a + (b - a) * weight for a, b in zip(first, last, strict=True)] for weight in weights
        ]

    def _add_shape(self, image: int, shape: Element, label: str, ring: Ring | None = None) -> None:
        if (shape_type := shape.tag) in _TYPES_WITHOUT_AREA:
            self.builder.skipped_types.append(shape_type)
        elif shape_type == "tag":
            self._tags.append((image, shape))
        else:
            # Attributes are defined by the project, so any name may hold any text.
            attributes = {
                (attribute.get("name") or "").lower(): (attribute.text or "").strip().lower()
                for attribute in shape
            }
            is_tracked = self.has_tracks and shape.get("group_id") is None
            group = (cast(Element, shape.getparent()) if is_tracked else shape).get("group_id")
            ring = ring or self._parse_ring(shape_type, shape)
            row = self.builder.add_shape(
                image,
                cast(int, shape.sourceline),
                label,
                ring,
                self._parse_score(shape, attributes) if self.with_scores else None,
                group=None if group in ("", "0") else group,
                difficult=attributes.get("difficult") in _TRUE_VALUES,
                crowd=attributes.get("is_crowd") in _TRUE_VALUES,
                decode_mask=partial(_decode_mask, shape, ring) if shape_type == "mask" else None,
            )
            if self.attribute_keys:
                self._add_attributes(row, shape)

    def _parse_score(self, shape: Element, attributes: dict[str, str]) -> float | None:
        for name in _SCORE_ATTRIBUTES:
            if text := attributes.get(name):
                return self._parse_numbers(shape, [text], [name])[0]
        text = shape.get("score")
        return self._parse_numbers(shape, [text], ["score"])[0] if text else None

    def _parse_ring(self, shape_type: str, shape: Element) -> Ring:
        get = shape.get
        if shape_type == "polygon":
            texts = (get("points") or "").replace(";", ",").split(",")
            return self._parse_numbers(shape, texts, ["a point"] * len(texts))
        if (fields := _FIELDS.get(shape_type)) is None:
            raise InputError(
                f"{self._locate(shape)}: <{shape_type}> is not a CVAT shape; correct or remove it"
            )
        a, b, c, d = self._parse_numbers(shape, [get(field) or "" for field in fields], fields)
        text = get("rotation")
        rotation = self._parse_numbers(shape, [text], ["rotation"])[0] if text else 0
        if shape_type == "mask":
            return [a, b, a + c, b + d]
        if shape_type == "ellipse":
            return build_ellipse(a, b, c, d, rotation)
        if not rotation:
            return [a, b, c, d]
        return rotate_ring(build_rectangle(a, b, c, d), rotation, ((a + c) / 2, (b + d) / 2))

    def _parse_numbers(
        self, shape: Element, texts: list[str], fields: Sequence[str]
    ) -> list[float]:
        try:
            return list(map(float, texts))
        except ValueError:
            return list(
                parse_floats(texts, lambda index: f"{self._locate(shape)}: {fields[index]}")
            )

    def _locate(self, element: Element) -> str:
        return f"{self.path}, line {element.sourceline}"


def _read_attributes(element: Element) -> dict[str, str | None]:
    return {
        (item.get("name") or "").strip(): item.text for item in element.iterchildren("attribute")
    }


def _decode_mask(shape: Element, box: Ring) -> Floats:
    left, top, right, bottom = box
    bitmap = bitmaps.decode_cvat_rle(
        shape.get("rle") or "", round(right - left), round(bottom - top)
    )
    return bitmaps.compute_run_boxes(bitmap) + np.array([left, top, left, top])


# NamedTuple evaluates its annotations. A type alias does not, so lxml stays unloaded.
type _Shape = Element


class _TrackSegment(NamedTuple):
    """A shape and the frames in which it is visible. It is interpolated toward `end`, if any."""

    label: str
    shape: _Shape
    frames: range
    end: _Shape | None = None


def _is_outside(shape: Element) -> bool:
    return shape.get("outside") in ("1", "true", "True")


class _Video:
    """The frames and track segments of a CVAT video export."""

    def __init__(self, root: Element, locate: Callable[[Element], str]) -> None:
        self._locate = locate
        start, stop = (parse_size(root.findtext(f"meta//{e}_frame")) for e in ("start", "stop"))
        step = parse_size((root.findtext("meta//frame_filter") or "").removeprefix("step="))
        if not all(0 <= number <= _MAX_FRAME_NUMBER for number in (start, stop, step)):
            raise InputError(
                f"{locate(root)}: <meta> has frames outside 0 to {_MAX_FRAME_NUMBER:,}"
            )
        self._step, self._stop = int(step) or 1, int(stop)
        self._tracks = [
            (track.get("label") or "", self._sort_shapes(track))
            for track in root.iterchildren("track")
        ]
        # CVAT's own exports have every frame, and leave a gap only where a frame was deleted.
        self.has_only_keyframes = all(
            shape.get("keyframe") == "1" for _, shapes in self._tracks for _, shape in shapes
        ) and any(
            next_frame - frame > self._step and not _is_outside(shape)
            for _, shapes in self._tracks
            for (frame, shape), (next_frame, _) in pairwise(shapes)
        )
        self.segments = list(self._iterate_segments())
        box_count = sum(len(segment.frames) for segment in self.segments)
        if self.has_only_keyframes and box_count > _MAX_INTERPOLATED_BOXES:
            raise InputError(
                f"{locate(root)}: the tracks span over {_MAX_INTERPOLATED_BOXES:,} boxes"
            )
        frames = {frame for _, shapes in self._tracks for frame, _ in shapes}
        frames.update(*(segment.frames for segment in self.segments))
        frames.update(range(int(start), self._stop + 1, self._step) if stop else ())
        self.frames = sorted(frames)

    def _sort_shapes(self, track: Element) -> list[tuple[int, Element]]:
        shapes = [(self.parse_frame(shape), shape) for shape in track if shape.tag != "attribute"]
        return sorted(shapes, key=lambda pair: pair[0])

    def parse_frame(self, shape: Element) -> int:
        text = shape.get("frame") or ""
        if not text.isdecimal() or len(text) > _MAX_FRAME_DIGITS or int(text) > _MAX_FRAME_NUMBER:
            raise InputError(
                f"{self._locate(shape)}: frame is {format_value(text)}, not a number from 0 to "
                f"{_MAX_FRAME_NUMBER:,}"
            )
        return int(text)

    def _iterate_segments(self) -> Iterator[_TrackSegment]:
        for label, shapes in self._tracks:
            # A track that never goes outside keeps its position until the last frame.
            successors = [*shapes[1:], (self._stop + 1, None)]
            for (frame, shape), (next_frame, end) in zip(shapes, successors, strict=False):
                if _is_outside(shape):
                    continue
                if self.has_only_keyframes and next_frame - frame > self._step:
                    yield _TrackSegment(label, shape, range(frame, next_frame, self._step), end)
                else:
                    yield _TrackSegment(label, shape, range(frame, frame + 1))
