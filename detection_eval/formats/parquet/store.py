"""The Parquet store, which preserves everything that a score depends on.

A directory contains the rows, in order, in `part-NNNNN.parquet`. Files whose names start with an
underscore, which other Parquet tools skip, contain the images and the manifest. docs/convert.md
describes the schema.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from detection_eval._utils.arrays import Array, Bools, Ints
from detection_eval._utils.threads import map_threads
from detection_eval._utils.validation import to_size_array
from detection_eval.data.attribute_columns import Attributes, concatenate_attributes, is_requested
from detection_eval.data.catalogs import Classes, Images
from detection_eval.data.ignore_regions import IgnoreRegions
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.exceptions import InputError, format_value
from detection_eval.formats.common import arrow
from detection_eval.formats.common.headers import ATTRIBUTE_PREFIX
from detection_eval.formats.dataframe.attributes import encode_attribute, parse_attribute_column
from detection_eval.geometry.base import RowLocator, Shapes, find_group
from detection_eval.geometry.boxes import BOX_FIELDS, get_coordinate_order
from detection_eval.geometry.keypoints import Keypoints
from detection_eval.geometry.masks import Masks, validate_mask_sizes
from detection_eval.geometry.polygons import Polygons

VERSION = 2
"""Version 2 adds the `ignore` column, ignore regions and attributes. Version 1 is a subset."""
_PART_ROW_COUNT = 1_000_000
IMAGES_FILE_NAME = "_images.parquet"
_REGIONS_FILE_NAME = "_ignore_regions.parquet"
_METADATA_KEY = b"detection_eval"
_OPTIONAL_DTYPES = {
    "score": np.float64,
    "difficult": np.bool_,
    "crowd": np.bool_,
    "ignore": np.bool_,
    "area": np.float64,
}


class _Versioned(msgspec.Struct):
    version: int


class Manifest(_Versioned):
    """The metadata of a whole table. The field names are the stored JSON keys."""

    kind: Literal["ground_truth", "detections"]
    part_rows: list[int]
    columns: list[Literal["score", "difficult", "crowd", "ignore", "area"]]
    box_format: str
    classes: Classes
    complete: bool
    text_order: bool
    pairs: list[Literal["verified", "partial"]] = []
    class_groups: dict[str, tuple[str, ...]] | None = None
    split: str | None = None
    default_protocol: str | None = None
    shapes: Literal["polygon", "mask", "keypoints"] | None = None
    has_ignore_regions: bool = False
    attributes: list[str] = []
    image_attributes: list[str] = []


@contextmanager
def translate_parquet_errors(path: object) -> Iterator[None]:
    """Raise the errors of reading a damaged file as an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path}: not readable as Parquet: {format_value(str(error), 200)}"
        ) from None


def _format_part_name(index: int) -> str:
    return f"part-{index:05}.parquet"


def write_store(table: Table, directory: Path, part_rows: int = _PART_ROW_COUNT) -> None:
    """Write a table to a new directory, with at most `part_rows` rows in each part."""
    directory.mkdir(parents=True)
    images = table.images
    ids, names = arrow.from_texts(map(str, images.ids)), arrow.from_texts(table.classes.names)
    if len(ids.unique()) < len(ids):
        raise InputError(f"{table.source}: an image id is used both as text and as a number")

    def write_rows(name: str, image: Ints, label: Ints, other_columns: dict[str, pa.Array]) -> None:
        keys = {
            "image": ids.take(arrow.from_numpy(image)),
            "class": names.take(arrow.from_numpy(label)),
        }
        pq.write_table(pa.table(keys | other_columns), directory / name, use_dictionary=list(keys))

    fields = BOX_FIELDS[get_coordinate_order(table.box_format)]
    optional = {n: c for n in _OPTIONAL_DTYPES if (c := getattr(table, n, None)) is not None}
    values = dict(zip(fields, table.coordinates.T.astype(np.float64, copy=False), strict=True))
    values |= {
        name: np.asarray(column, _OPTIONAL_DTYPES[name]) for name, column in optional.items()
    }

    attribute_columns = _encode_attributes(table.attributes)
    image_attributes: Attributes = (
        images.attributes if isinstance(table, GroundTruth) else frozendict()
    )

    def write_part(start: int) -> int:
        rows = slice(start, start + part_rows)
        other_columns = {name: arrow.from_numpy(column[rows]) for name, column in values.items()}
        if table.shapes is not None:
            other_columns |= _encode_shapes(table.shapes.take(np.arange(*rows.indices(len(table)))))
        other_columns |= {name: column[rows] for name, column in attribute_columns.items()}
        write_rows(
            _format_part_name(start // part_rows),
            table.image[rows],
            table.label[rows],
            other_columns,
        )
        return len(table.image[rows])

    pairs = {n: p for n in ("verified", "partial") if (p := getattr(table, n, None)) is not None}
    for name, pair in pairs.items():
        write_rows(f"_{name}.parquet", pair[:, 0], pair[:, 1], {})
    manifest: dict[str, Any] = {
        "version": VERSION,
        "kind": "ground_truth" if isinstance(table, GroundTruth) else "detections",
        "part_rows": list(map_threads(write_part, range(0, len(table) or 1, part_rows))),
        "columns": list(optional),
        "box_format": table.box_format,
        "classes": table.classes,
        "complete": images.is_complete,
        "text_order": images.has_text_order,
        "pairs": list(pairs),
        "attributes": list(table.attributes),
        "image_attributes": list(image_attributes),
        "shapes": None if table.shapes is None else table.shapes.kind,
    }
    if isinstance(table, GroundTruth):
        groups = None if table.class_groups is None else dict(table.class_groups)
        manifest |= {
            "class_groups": groups,
            "split": table.split,
            "default_protocol": table.default_protocol,
            "has_ignore_regions": bool(table.ignore_regions),
        }
        if table.ignore_regions:
            _write_regions(table.ignore_regions, ids, directory / _REGIONS_FILE_NAME)
    is_integer = np.array([not isinstance(image, str) for image in images.ids], bool)
    catalog = {"image": ids, "is_integer": arrow.from_numpy(is_integer)}
    if images.files is not None:
        catalog["file"] = arrow.from_texts(images.files)
    if images.sizes is not None:
        catalog["width"], catalog["height"] = map(arrow.from_numpy, images.sizes.T)
    catalog |= _encode_attributes(image_attributes)
    pq.write_table(
        pa.table(catalog, metadata={_METADATA_KEY: msgspec.json.encode(manifest)}),
        directory / IMAGES_FILE_NAME,
    )


def _encode_attributes(attributes: Attributes) -> dict[str, pa.Array]:
    return {ATTRIBUTE_PREFIX + key: encode_attribute(value) for key, value in attributes.items()}


def parse_stored_attributes(
    columns: Mapping[str, pa.Array], stored_keys: Sequence[str], keys: frozenset[str]
) -> Attributes:
    """Parse those of the manifest's `stored_keys` that `keys` requests."""
    return frozendict(
        {
            key: parse_attribute_column(
                pa.chunked_array([columns[ATTRIBUTE_PREFIX + key]]), key, str, is_strict=False
            )
            for key in stored_keys
            if is_requested(key, keys)
        }
    )


def _write_regions(regions: IgnoreRegions, image_ids: pa.Array, path: Path) -> None:
    values = {"image": image_ids.take(arrow.from_numpy(regions.image))}
    columns = map(arrow.from_numpy, regions.boxes.T.astype(np.float64))
    values |= zip(BOX_FIELDS["xyxy"], columns, strict=True)
    if regions.polygons is not None:
        values |= _encode_shapes(regions.polygons)
    pq.write_table(pa.table(values), path)


class Store:
    """A stored table. Opening it reads only the manifest."""

    def __init__(self, directory: Path, attribute_keys: frozenset[str] = frozenset()) -> None:
        self.directory, self.attribute_keys = directory, attribute_keys
        with translate_parquet_errors(directory / IMAGES_FILE_NAME):
            text = (pq.read_schema(directory / IMAGES_FILE_NAME).metadata or {})[_METADATA_KEY]
            if (version := msgspec.json.decode(text, type=_Versioned).version) not in (1, VERSION):
                raise InputError(
                    f"{directory}: the schema has version {version}, and this release reads "
                    f"versions 1 to {VERSION}. Upgrade detection-eval, or convert the source again"
                )
            self.manifest = msgspec.json.decode(text, type=Manifest)
        self.parts = [directory / _format_part_name(n) for n in range(len(self.manifest.part_rows))]
        if mismatches := sorted(set(self.parts) ^ set(directory.glob("[!_.]*.parquet"))):
            problem = "is not one of the parts" if mismatches[0].exists() else "is missing"
            raise InputError(
                f"{mismatches[0]} {problem} that {IMAGES_FILE_NAME} lists; convert the source again"
            )

    @cached_property
    def _catalog(self) -> dict[str, pa.Array]:
        return _read_columns(self.directory / IMAGES_FILE_NAME, None, self.attribute_keys)

    @cached_property
    def images(self) -> Images:
        with translate_parquet_errors(self.directory / IMAGES_FILE_NAME):
            catalog = self._catalog
            ids = zip(catalog["image"].to_pylist(), catalog["is_integer"].to_pylist(), strict=True)
            sizes = [_to_array(catalog[n], np.float64) for n in ("width", "height") if n in catalog]
            return Images(
                tuple([int(text) if is_integer else text for text, is_integer in ids]),
                tuple(catalog["file"].to_pylist()) if "file" in catalog else None,
                to_size_array(np.column_stack(sizes)) if sizes else None,
                self.manifest.complete,
                self.manifest.text_order,
                attributes=parse_stored_attributes(
                    catalog, self.manifest.image_attributes, self.attribute_keys
                ),
            )

    def read(self) -> GroundTruth | Detections:
        """Read the whole table, without validating its values."""
        return self.build_table(list(map(self._read_part, range(len(self.parts)))))

    def build_table(self, parts: list[dict[str, Any]]) -> GroundTruth | Detections:
        """Build one table from the outputs of `parse_columns`, which are emptied to save memory."""
        manifest = self.manifest
        fields: dict[str, Any] = {"images": self.images, "classes": manifest.classes}
        for name in list(parts[0]):
            chunks = [part.pop(name) for part in parts]
            join: Any = chunks[0].join if name == "shapes" else np.concatenate
            join = _concatenate_by_key if name == "attributes" else join
            fields[name] = chunks[0] if len(chunks) == 1 else join(chunks)
        fields |= {"box_format": manifest.box_format, "source": str(self.directory)}
        if manifest.kind == "detections":
            return Detections(**fields)
        for name in manifest.pairs:
            with translate_parquet_errors(path := self.directory / f"_{name}.parquet"):
                codes = self._encode_keys(_read_columns(path), _create_locator(path))
                fields[name] = np.column_stack(codes)
        return GroundTruth(
            **fields,
            ignore_regions=self._read_regions() if manifest.has_ignore_regions else None,
            class_groups=manifest.class_groups,
            split=manifest.split,
            default_protocol=manifest.default_protocol or "coco",
        )

    def _read_regions(self) -> IgnoreRegions:
        with translate_parquet_errors(path := self.directory / _REGIONS_FILE_NAME):
            values, locate = _read_columns(path), _create_locator(path)
            (image,) = self._encode_keys(values, locate, ["image"])
            columns = [_to_array(values[name], np.float64) for name in BOX_FIELDS["xyxy"]]
            polygons = None
            if "polygon" in values:
                polygons = cast(Polygons, _decode_shapes("polygon", values, locate))
        return IgnoreRegions(image, np.column_stack(columns), polygons).validate(locate)

    def _read_part(self, index: int) -> dict[str, Array]:
        with translate_parquet_errors(path := self.parts[index]):
            columns = _read_columns(path, ["image", "class"], self.attribute_keys)
            self.check_row_count(index, len(columns["image"]))
            return self.parse_columns(columns, _create_locator(path))

    def check_row_count(self, index: int, row_count: int) -> None:
        """Raise `InputError` unless part `index` has the row count that the manifest declares."""
        if row_count != self.manifest.part_rows[index]:
            raise InputError(
                f"{self.parts[index]} has {row_count:,} rows, and was written with "
                f"{self.manifest.part_rows[index]:,}; convert the source again"
            )

    def parse_columns(self, columns: dict[str, pa.Array], locate: RowLocator) -> dict[str, Any]:
        """Convert stored columns to the fields of a table."""
        image, label = self._encode_keys(columns, locate)
        values = parse_stored_columns(columns, self.manifest, locate)
        attributes = parse_stored_attributes(columns, self.manifest.attributes, self.attribute_keys)
        return {"image": image, "label": label, "attributes": attributes, **values}

    def _encode_keys(
        self,
        columns: dict[str, pa.Array],
        locate: RowLocator,
        names: Sequence[str] = ("image", "class"),
    ) -> list[Ints]:
        """Return each row's index in the store's images or classes, for each of `names`."""
        catalog_values = {
            "image": self._catalog["image"],
            "class": arrow.from_texts(self.manifest.classes.names),
        }
        codes = []
        for name in names:
            values = catalog_values[name]
            encoded = columns[name].dictionary_encode()
            key_indices = pc.index_in(encoded.dictionary.cast(values.type), values)
            indices = key_indices.take(encoded.indices)
            if indices.null_count:
                row = int(arrow.to_bools(indices.is_null()).argmax())
                value = format_value(encoded[row].as_py())
                raise InputError(
                    f"{locate(row)}: {name} {value} is not listed in {IMAGES_FILE_NAME}"
                )
            codes.append(arrow.to_numpy(indices, np.int32))
        return codes


def parse_stored_columns(
    columns: dict[str, pa.Array], manifest: Manifest, locate: RowLocator
) -> dict[str, Any]:
    """Convert the stored columns other than image and class to the fields of a table."""
    fields = BOX_FIELDS[get_coordinate_order(manifest.box_format)]
    shapes = manifest.shapes and {"shapes": _decode_shapes(manifest.shapes, columns, locate)}
    return {
        **(shapes or {}),
        "coordinates": np.column_stack([_to_array(columns[f], np.float64) for f in fields]),
        **{name: _to_array(columns[name], _OPTIONAL_DTYPES[name]) for name in manifest.columns},
    }


def _create_locator(path: Path) -> RowLocator:
    return lambda row: f"{path}, row {row}"


def _concatenate_by_key(parts: Sequence[Attributes]) -> Attributes:
    return frozendict({key: concatenate_attributes([p[key] for p in parts]) for key in parts[0]})


def _read_columns(
    path: Path,
    dictionary_columns: list[str] | None = None,
    attribute_keys: frozenset[str] = frozenset(),
) -> dict[str, pa.Array]:
    with pq.ParquetFile(path, read_dictionary=dictionary_columns) as file:
        names = [
            name
            for name in file.schema_arrow.names
            if not name.startswith(ATTRIBUTE_PREFIX)
            or is_requested(name.removeprefix(ATTRIBUTE_PREFIX), attribute_keys)
        ]
        table = file.read(names)
    return {name: arrow.combine_chunks(table[name]) for name in table.column_names}


def _to_array(column: pa.Array, dtype: Any) -> Array:
    if column.null_count:
        raise ValueError("a column contains nulls")
    if dtype is np.bool_:
        return arrow.to_bools(column)
    return arrow.to_numpy(column.cast(pa.from_numpy_dtype(dtype)), dtype)


def _encode_shapes(shapes: Shapes) -> dict[str, pa.Array]:
    """Encode shapes as nested Arrow lists."""
    if isinstance(shapes, Polygons):
        rings = _build_lists(2 * shapes.ring_offsets, arrow.from_numpy(shapes.points.ravel()))
        return {"polygon": _build_lists(shapes.offsets, rings)}
    if isinstance(shapes, Masks):
        return {
            "mask": _build_lists(2 * shapes.offsets, arrow.from_numpy(shapes.runs.ravel())),
            "mask_width": arrow.from_numpy(shapes.sizes[:, 0]),
            "mask_height": arrow.from_numpy(shapes.sizes[:, 1]),
        }
    assert isinstance(shapes, Keypoints)
    offsets = np.arange(len(shapes) + 1) * 3 * shapes.point_count
    return {"keypoints": _build_lists(offsets, arrow.from_numpy(shapes.points.ravel()))}


def _decode_shapes(kind: str, columns: Mapping[str, pa.Array], locate: RowLocator) -> Shapes:
    """Decode and validate shapes, since other programs can write these files."""
    lengths, items = _flatten_lists(columns[kind])
    if kind == "polygon":
        ring_lengths, numbers = _flatten_lists(items)
        return Polygons.from_rings(_to_array(numbers, np.float64), ring_lengths, locate, lengths)
    if kind == "keypoints":
        return Keypoints.from_triples(_to_array(items, np.float64), lengths, locate)
    dimensions = [_to_array(columns[name], np.float64) for name in ("mask_width", "mask_height")]
    sizes = validate_mask_sizes(np.column_stack(dimensions), locate)
    ends = _to_array(items, np.int32)  # Each run's start and stop.
    offsets = np.append(0, lengths.cumsum())
    is_ascending: Bools = np.diff(ends, prepend=0) >= 0
    is_ascending[offsets[:-1][lengths > 0]] = True
    pixel_counts: Array = sizes.prod(axis=1).repeat(lengths)
    is_valid: Bools = is_ascending & (ends >= 0) & (ends <= pixel_counts)
    if (lengths % 2).any() or not is_valid.all():
        row = (lengths % 2).argmax() if is_valid.all() else find_group(offsets, is_valid.argmin())
        raise InputError(
            f"{locate(int(row))}: the mask's runs are invalid; convert the source again"
        )
    return Masks.from_runs(ends[::2], ends[1::2], offsets // 2, sizes)


def _build_lists(offsets: Ints, items: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(arrow.from_numpy(offsets.astype(np.int64)), items)


def _flatten_lists(lists: pa.Array) -> tuple[Ints, pa.Array]:
    return _to_array(lists.value_lengths(), np.int64), lists.flatten()
