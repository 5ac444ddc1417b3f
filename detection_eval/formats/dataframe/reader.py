"""Parse tables with one row per box: data frames, Arrow tables, CSV and Parquet."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from detection_eval._utils.arrays import Array, Floats, Ints
from detection_eval._utils.validation import to_size_array
from detection_eval.data.attribute_columns import (
    Attributes,
    is_named,
    is_requested,
    take_attributes,
)
from detection_eval.data.catalogs import UNNAMED_CLASS, Classes, Images
from detection_eval.data.table_columns import InvalidRows, find_invalid_rows
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.data.units import find_unit_validation_rows
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.formats.base import (
    ReadOptions,
    build_missing_score_error,
    choose_split,
    classify_split,
    find_split,
)
from detection_eval.formats.common import arrow
from detection_eval.formats.common.headers import (
    ATTRIBUTE_PREFIX,
    get_attribute_key,
    get_role,
    is_open_images,
)
from detection_eval.geometry.base import RowLocator
from detection_eval.geometry.boxes import (
    compute_width_height,
    get_coordinate_order,
    looks_normalized,
)

from .attributes import list_non_scalar_columns, parse_attribute_column, split_by_level
from .boxes import (
    BoxCandidate,
    BoxColumns,
    check_origin,
    check_width_height,
    count_implausible_areas,
    find_box_columns,
    find_box_conflicts,
    find_box_validation_rows,
    find_position_conflicts,
    find_score_conflicts,
)
from .keys import (
    FactorizedColumn,
    build_table_classes,
    build_table_images,
    find_first_rows,
    find_key_validation_rows,
)
from .roles import ColumnRoles
from .values import (
    decode_dictionary,
    factorize_keys,
    find_blank_values,
    flatten_structs,
    normalize_types,
    parse_box_column,
    parse_boxes_leniently,
    parse_flag_column,
    parse_number_column,
    parse_numbers_leniently,
    parse_optional_numbers,
)

type _ColumnParser = Callable[[pa.Array, RowLocator], Array]

_SIZE_TOLERANCE = 1.01  # Inclusive coordinates add one pixel to the width and height.


def read_ground_truth(source: Any, options: ReadOptions) -> GroundTruth:
    return _create_parser(source, options, detections=False).build_ground_truth(options)


def read_detections(source: Any, options: ReadOptions) -> Detections:
    return _create_parser(source, options, detections=True).build_detections(options)


@contextmanager
def _translate_type_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(
            f"{source}: a column has the wrong type: {format_value(str(error), 200)}"
        ) from None


def _create_parser(source: Any, options: ReadOptions, *, detections: bool) -> TableParser:
    name, columns = "detections" if detections else "ground truth", options.columns
    assigned = {n.partition(".")[0] for n in columns.values()} if isinstance(columns, dict) else ()
    keys = options.attribute_keys

    def assign_roles(column_names: list[str], non_scalar_columns: set[str]) -> ColumnRoles:
        return ColumnRoles(
            column_names,
            columns,
            name,
            detections=detections,
            attribute_keys=keys,
            non_scalar_columns=non_scalar_columns,
        )

    def is_needed(column_name: str) -> bool:
        is_assigned = (
            isinstance(columns, tuple) or column_name.strip().partition(".")[0] in assigned
        )
        is_struct = bool(keys) and f"{column_name}." == ATTRIBUTE_PREFIX
        return is_assigned or is_struct or is_requested(get_attribute_key(column_name), keys)

    table, roles = convert_frame(source, name, assign_roles, is_needed, assigned)
    return TableParser(table, roles, lambda row: f"{name}, row {row}")


def convert_frame(
    source: Any,
    name: str,
    assign_roles: Callable[[list[str], set[str]], ColumnRoles],
    is_needed: Callable[[str], bool],
    assigned: Container[str] = (),
) -> tuple[pa.Table, ColumnRoles]:
    """Convert the used columns of a data frame to Arrow.

    `assign_roles` receives the column names, and those that are not scalar. For pandas, `is_needed`
    selects columns besides those with a role, and `assigned` index levels.
    """
    with _translate_type_errors(name):
        if hasattr(source, "iloc"):
            table = _convert_pandas_frame(source, is_needed, assigned)
        else:
            table = pa.table(source.collect() if hasattr(source, "collect") else source)
        table = flatten_structs(table)
        roles = assign_roles(table.column_names, list_non_scalar_columns(table.schema))
        return normalize_types(table.select(roles.used_columns), name), roles


def _convert_pandas_frame(
    frame: Any, is_needed: Callable[[str], bool], assigned: Container[str]
) -> pa.Table:
    """Convert to Arrow. An unused column may contain any object, so it becomes null."""

    def may_have_role(name: object) -> bool:
        return bool(get_role(str(name))) or str(name).strip().partition(".")[0] in assigned

    if any(may_have_role(name) and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    arrays = [
        _convert_pandas_column(frame.iloc[:, index])
        if is_needed(str(name)) or may_have_role(name)
        else pa.nulls(len(frame))
        for index, name in enumerate(frame.columns)
    ]
    return pa.table(arrays, list(map(str, frame.columns)))


def _convert_pandas_column(column: Any) -> pa.Array:
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
        if "extension<pandas." not in str((array := pa.array(column)).type):
            return array
    # Paths, numbers among text, or pandas' intervals and periods.
    return pa.array(column.astype(object).map(str, na_action="ignore"))


def build_missing_split_error(location: object, splits: Iterable[str]) -> InputError:
    return InputError(
        f"{location}: the split is missing, and could be any of {format_list(sorted(splits))}. "
        "Add it, or set gt_columns (--gt-columns) to split= to score the rows of every split"
    )


@dataclass(frozen=True)
class ParsedRows:
    """The values of one partition of a table, before any validation of the whole."""

    values: dict[str, Any]
    """The fields of a table other than image and class, for each of `box_rows`."""
    box_format: str
    box_rows: Ints
    """The rows that contain a box. The others only declare an image."""
    parse_image_sizes: Callable[[], Floats] | None = None
    """Returns the declared image size of every row, with shape (rows, 2)."""

    @cached_property
    def invalid_rows(self) -> InvalidRows:
        scores, area = self.values.get("score"), self.values.get("area")
        return find_invalid_rows(
            self.values["coordinates"], self.box_format, scores=scores, area=area
        )


def find_validation_rows(parsed: ParsedRows, image: Ints, label: Ints) -> Ints:
    """Return, in ascending order, the rows on which validation and alignment depend.

    Reading only these rows gives the errors, images and classes of the whole table, which is how
    a cluster validates. A check that compares rows must thus declare the rows that it needs, and
    be listed here. `image` and `label` are each row's codes for its key columns.
    """
    coordinates, box_rows = parsed.values["coordinates"], parsed.box_rows
    box_indices = [
        *(indices[:1] for indices in parsed.invalid_rows),  # `validate` reports only the first.
        find_unit_validation_rows(coordinates),
        find_box_validation_rows(coordinates),
    ]
    if (scores := parsed.values.get("score")) is not None and len(scores):
        # `TableParser.build_detections` checks whether every score is 1.
        box_indices.append(np.array([scores.argmin(), scores.argmax()]))
    rows = [
        box_rows.take(np.concatenate(box_indices)),
        find_key_validation_rows(image, box_rows),
        find_key_validation_rows(label, box_rows),
    ]
    if parsed.parse_image_sizes is not None:
        # `TableParser._read_image_sizes` keeps the last size that is declared for an image.
        sized_rows = np.flatnonzero(parsed.parse_image_sizes()[:, 0] > 0)[::-1]
        rows.append(find_first_rows(image.take(sized_rows), sized_rows))
    is_selected = np.zeros(len(image), bool)
    is_selected[np.concatenate(rows)] = True
    return np.flatnonzero(is_selected)


class TableParser:
    """Builds ground truth or detections from an Arrow table.

    Attributes
    ----------
    table : pyarrow.Table
        The columns `roles.used_columns`.
    locate : callable
        Returns the file location of a row of `table`.
    rows : ndarray or None
        The rows that contain a box, or None if all do. Set once the classes have been read.
    """

    def __init__(self, table: pa.Table, roles: ColumnRoles, locate: RowLocator) -> None:
        roles.check_keys()
        self.table, self.roles, self.locate = table, roles, locate
        self.source = roles.source
        self.rows: Ints | None = None

    def build_ground_truth(self, options: ReadOptions) -> GroundTruth:
        with _translate_type_errors(self.source):
            split = self._select_split(options.split, is_ground_truth=True)
            ground_truth = GroundTruth(
                **self._build_common_fields(options), **self._read_flags(), split=split
            )
            return self._add_areas(ground_truth) if "area" in self.roles.by_role else ground_truth

    def build_detections(self, options: ReadOptions) -> Detections:
        self._require_score_column()
        with _translate_type_errors(self.source):
            self._select_split(
                None if options.ground_truth is None else options.ground_truth.split,
                is_ground_truth=False,
            )
            fields, score = self._build_common_fields(options), self._read_scores()
        # Open Images' labels have a Confidence column, in which every value is 1.
        if "IsGroupOf" in self.roles.column_names and len(score) and (score == 1).all():
            raise build_missing_score_error(
                self.source, "Every Confidence is 1, as in Open Images' labels"
            )
        return Detections(**fields, score=score)

    def parse_values(self, box_format: str | None) -> ParsedRows:
        """Parse the columns that each row determines by itself, for one partition of a table.

        `area` is valid only if `build_ground_truth` accepts the areas of the whole table.
        """
        if self.roles.is_detections:
            self._require_score_column()
        with _translate_type_errors(self.source):
            if any(map(classify_split, self._factorize_splits()[0])):
                raise InputError(
                    f"{self.source}: a table that is read in partitions cannot have a split "
                    "column. Partition it into split=NAME directories, convert it with split "
                    f"(--split), or set {self.roles.option} to split= to score every row"
                )
            box = find_box_columns(self.roles, box_format)
            self._read_classes(box)
            values: dict[str, Any] = {"coordinates": self._read_coordinates(box)}
            if self.roles.is_detections:
                values["score"] = self._read_scores()
            else:
                values["area"] = self._read_optional("area", parse_numbers_leniently)
                values |= self._read_flags()
        box_rows = np.arange(len(self.table)) if self.rows is None else self.rows
        parse_sizes = box.size_columns and partial(self._parse_size_columns, box.size_columns)
        return ParsedRows(values, box.box_format, box_rows, parse_sizes)

    def read_attributes(self) -> Attributes:
        """Parse the requested attributes for every row of `table`, with or without a box."""
        return frozendict(
            {
                key: parse_attribute_column(
                    self.table[name],
                    key,
                    self.locate,
                    is_strict=is_named(key, self.roles.attribute_keys),
                )
                for key, name in self.roles.attribute_columns.items()
            }
        )

    def _require_score_column(self) -> None:
        if "score" not in self.roles.by_role:
            names = format_list(self.roles.column_names, 20)
            raise build_missing_score_error(
                self.source, f"Set {self.roles.option} to score=NAME, one of {names}"
            )

    def _read_scores(self) -> Floats:
        selected, *competitors = self.roles.by_role["score"]
        columns = {name: self._read_column(name, parse_numbers_leniently) for name in competitors}
        scores = self._read_column(selected, parse_number_column)
        for name, other_scores in columns.items():
            if (conflicts := find_score_conflicts(scores, other_scores)).any():
                raise InputError(
                    f"{self._locate_box(int(conflicts.argmax()))}: the columns "
                    f"{format_list([selected, name])} contain different scores. Set "
                    f"{self.roles.option} to score={selected.strip()} or score={name.strip()}"
                )
        return scores

    def _read_flags(self) -> dict[str, Any]:
        roles = ("difficult", "crowd", "ignore")
        return {role: self._read_optional(role, parse_flag_column) for role in roles}

    def _add_areas(self, ground_truth: GroundTruth) -> GroundTruth:
        """Use the `area` column if it is declared to be square pixels, or fits most boxes."""
        name = self.roles.by_role["area"][0]
        # COCO's column names imply COCO's unit.
        is_declared = "area" in self.roles.explicit or "categoryid" in self.roles.names
        area = self._read_column(name, parse_numbers_leniently)
        implausible_count, sample_count = count_implausible_areas(
            area, ground_truth.coordinates, ground_truth.box_format
        )
        is_text = not np.isfinite(area).any() and "area" not in self.roles.explicit
        if is_text and implausible_count:
            return ground_truth
        if is_declared or 2 * implausible_count <= sample_count:
            return replace(ground_truth, area=self._read_column(name, parse_optional_numbers))
        return ground_truth.add_warning(
            f"{self.source}: {implausible_count:,} of the first "
            f"{format_count(sample_count, 'value')} in the column {format_value(name)} do not fit "
            "their box as square pixels, so the size ranges use the boxes' areas. To use the "
            f"column, set {self.roles.option} to area={name.strip()}."
        )

    def _read_coordinates(self, box: BoxColumns) -> Floats:
        if len(box.column_names) == 1:
            coordinates = self._read_column(box.column_names[0], parse_box_column)
        else:
            columns = [self._read_column(name, parse_number_column) for name in box.column_names]
            coordinates = np.column_stack(columns)
        for competitor in box.competitors:
            self._check_competitor(box, coordinates, competitor)
        return coordinates

    def _check_competitor(self, box: BoxColumns, coordinates: Floats, other: BoxCandidate) -> None:
        is_list = len(other.column_names) == 1
        parse = parse_boxes_leniently if is_list else parse_numbers_leniently
        values = np.column_stack([self._read_column(name, parse) for name in other.column_names])
        conflicts = find_box_conflicts(coordinates, box.box_format, values, other.box_formats)
        if box.size_columns == tuple(
            other.column_names[2:]
        ):  # These may be the image's width and height.
            points = values[:, :2]
            conflicts &= find_position_conflicts(
                coordinates, box.box_format, points, other.box_formats
            )
        if conflicts.any():
            raise InputError(
                f"{self._locate_box(int(conflicts.argmax()))}: the columns "
                f"{format_list(box.column_names)} and {format_list(other.column_names)} contain "
                f"different boxes. Set {self.roles.option} to "
                f"{box.selected.format_assignments()} or {other.format_assignments()}"
            )

    def _get_column(self, name: str) -> pa.Array:
        return decode_dictionary(self.table[name])

    def _locate_box(self, row: int) -> str:
        return self.locate(row if self.rows is None else int(self.rows[row]))

    def _read_column(self, name: str, parse: _ColumnParser) -> Array:
        column = self._get_column(name)
        if self.rows is not None:
            column = column.take(arrow.from_numpy(self.rows))
        return parse(column, lambda row: f"{self._locate_box(row)}: {name.strip()}")

    def _read_optional(self, role: str, parse: _ColumnParser) -> Array | None:
        return (
            self._read_column(self.roles.by_role[role][0], parse)
            if role in self.roles.by_role
            else None
        )

    def _build_common_fields(self, options: ReadOptions) -> dict[str, Any]:
        box = find_box_columns(self.roles, options.box_format)
        classes, label = self._read_classes(box)
        images, image = self._read_images()
        coordinates = self._read_coordinates(box)
        box_format = box.box_format
        if (
            is_open_images(self.roles.column_names)
            and options.box_format is None
            and looks_normalized(coordinates)
        ):
            box_format = f"rel-{get_coordinate_order(box_format)}"
        sizes = self._read_image_sizes(box, len(images), image, coordinates)
        ambiguous_keys: frozenset[str] = frozenset()
        if attributes := self.read_attributes():
            box_rows = np.arange(len(image)) if self.rows is None else self.rows
            if self.roles.is_detections:
                attributes = take_attributes(attributes, box_rows)
            else:
                by_image, attributes, ambiguous_keys = split_by_level(
                    attributes, image, len(images), box_rows
                )
                images = replace(images, attributes=by_image)
        image = image if self.rows is None else image[self.rows]
        check_width_height(box, self.roles, coordinates, image, sizes)
        if box.is_assumed:
            check_origin(coordinates, self.roles)
        return {
            "images": replace(images, sizes=sizes),
            "classes": classes,
            "image": image,
            "label": label,
            "coordinates": coordinates,
            "box_format": box_format,
            "box_format_assumed": box.is_assumed,
            "attributes": attributes,
            "ambiguous_keys": ambiguous_keys,
            "source": self.source,
            "locate": self._locate_box,
        }

    def _factorize_key_columns(self, role: str) -> dict[str, FactorizedColumn]:
        columns = {name: self._get_column(name) for name in self.roles.get_key_columns(role)}
        for name, column in columns.items():
            if pa.types.is_nested(column.type):
                raise InputError(
                    f"{self.source}: the column {format_value(name)} has several values in a row. "
                    "A table has one row per box: explode its list columns"
                )
        return {
            name: FactorizedColumn(*factorize_keys(column)).normalize_integers()
            for name, column in columns.items()
        }

    def _factorize_splits(self) -> tuple[list[str], Ints]:
        if "split" not in self.roles.by_role:
            return [], np.zeros(0, int)
        values, codes = factorize_keys(self._get_column(self.roles.by_role["split"][0]))
        return list(map(str, values)), codes

    def _select_split(self, requested_split: str | None, *, is_ground_truth: bool) -> str | None:
        """Keep the rows of the selected split and those without a split. Return its name."""
        values, codes = self._factorize_splits()
        if not (splits := list(filter(None, values))):
            return None
        if is_ground_truth and (requested_split or any(map(classify_split, splits))):
            split = choose_split(splits, requested_split, self.source)
        elif not requested_split or not (split := find_split(splits, requested_split) or ""):
            return None
        if is_ground_truth and "" in values and len(splits) > 1:
            images = self._get_column(self.roles.by_role["image"][0])
            is_unassigned = (codes == values.index("")) & ~find_blank_values(images)
            if is_unassigned.any():
                raise build_missing_split_error(self.locate(int(is_unassigned.argmax())), splits)
        is_selected = np.array([value in (split, "") for value in values])[codes]
        rows, locate = np.flatnonzero(is_selected), self.locate
        names = self.table.column_names
        self.table = pa.table(
            {name: self._get_column(name).take(arrow.from_numpy(rows)) for name in names}
        )
        self.locate = lambda row: locate(int(rows[row]))
        return split

    def _read_classes(self, box: BoxColumns) -> tuple[Classes, Ints]:
        """Read the classes. A row without a box or a real class only declares its image."""
        columns = self._factorize_key_columns("class")
        if not columns:
            self.rows = self._find_box_rows(box, np.arange(len(self.table)))
            return UNNAMED_CLASS, np.zeros(len(self.rows), np.int32)
        name = min(columns, key=lambda name: columns[name].is_numeric)
        if (placeholder_rows := columns[name].find_placeholder_rows()).size:
            self.rows = self._find_box_rows(box, placeholder_rows)
            columns = {name: column.take(self.rows) for name, column in columns.items()}
            if (has_class := columns[name].find_non_empty()) is not None:
                location = self._locate_box(int(has_class.argmin()))
                raise InputError(f"{location}: {name} is missing; add the box's class")
        return build_table_classes(columns, name, self.roles, self._locate_box)

    def _find_box_rows(self, box: BoxColumns, candidates: Ints) -> Ints:
        """Return every row except those of `candidates` whose box columns are all blank."""
        for name in box.column_names:
            values = self._get_column(name).take(arrow.from_numpy(candidates))
            candidates = candidates[find_blank_values(values)]
        return np.delete(np.arange(len(self.table)), candidates)

    def _read_images(self) -> tuple[Images, Ints]:
        """Read the images, and each row's index among them: -1 for an empty row."""
        images, image = build_table_images(
            self._factorize_key_columns("image"), self.roles, self.locate
        )
        box_images = image if self.rows is None else image[self.rows]
        if len(box_images) and box_images.min() < 0:
            location = self._locate_box(int(box_images.argmin()))
            raise InputError(f"{location}: {self.roles.by_role['image'][0]} is missing; add it")
        return images, image

    def _parse_size_columns(self, names: Iterable[str]) -> Floats:
        def parse_column(name: str) -> Floats:
            column = self._get_column(name)
            return parse_optional_numbers(column, lambda row: f"{self.locate(row)}: {name}")

        return np.column_stack(list(map(parse_column, names)))

    def _read_image_sizes(
        self, box: BoxColumns, image_count: int, image: Ints, coordinates: Floats
    ) -> Floats | None:
        """Return each image's last declared size, unless most sizes equal those of the boxes."""
        if box.size_columns is None:
            return None
        row_sizes = self._parse_size_columns(box.size_columns)
        if box.is_size_ambiguous:
            declared: Floats = row_sizes if self.rows is None else row_sizes[self.rows]
            with np.errstate(all="ignore"):
                box_sizes = np.column_stack(compute_width_height(coordinates, box.box_format))
                is_box_size = np.abs(declared - box_sizes) <= _SIZE_TOLERANCE
            if 2 * is_box_size.sum() > is_box_size.size:
                return None
        sizes = np.zeros((image_count + 1, 2))  # The extra row receives the image index -1.
        rows = np.flatnonzero(row_sizes[:, 0] > 0)
        sizes[image[rows]] = row_sizes[rows]
        return to_size_array(sizes[:-1])
