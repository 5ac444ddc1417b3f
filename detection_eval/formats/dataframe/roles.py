"""Assign roles to a table's columns, from their names and the `columns` option."""

import re
from collections.abc import Iterable, Sequence

from detection_eval.data.attribute_columns import is_named, is_requested
from detection_eval.exceptions import (
    InputError,
    format_count,
    format_list,
    format_option,
    format_value,
)
from detection_eval.formats.base import Columns
from detection_eval.formats.common.headers import (
    BOX_ROLES,
    get_attribute_key,
    get_owner,
    get_preference,
    get_role,
    normalize_column_name,
)

_DETECTION_ROLES = frozenset({"score", "detector"})
_GROUND_TRUTH_ROLES = frozenset({"difficult", "crowd", "ignore", "area"})
_UNIT = re.compile(r"[(\[](.*)[)\]]")
_PIXEL_UNIT = re.compile(r"(?:sq|square)?(?:px|pix|pixels?)(?:[2²]|sq|squared)?")
_ROW_ID = re.compile(
    r"|(?:ann|annotation|box|object|detection|row)?id|index|idx|unnamed\d+|indexlevel\d+"
)
# Row identifiers and provenance. Any other column without a role may hold the class.
_NOT_A_CLASS = re.compile(
    rf"{_ROW_ID.pattern}|source|notes?|comments?|date|time|timestamp|segmentation|area"
)
# A column with one of these roles is also an attribute.
_ATTRIBUTE_ROLES = ("sequence", "detector", "directory", "split")


def is_row_id(column_name: str) -> bool:
    return _ROW_ID.fullmatch(normalize_column_name(column_name)) is not None


def format_columns_option(*, detections: bool) -> str:
    return format_option("columns" if detections else "gt_columns")


class ColumnRoles:
    """The roles of one table's columns. They depend on the header alone, never on a row.

    Attributes
    ----------
    by_role : dict of str to list of str
        The candidate columns of each role, in order of preference.
    explicit : set of str
        The roles that the `columns` option assigns, or leaves unassigned.
    attribute_columns : dict of str to str
        The column of each requested attribute that the table has.
    option, box_format_option : str
        The names of the `columns` and `box_format` options in messages.
    """

    def __init__(
        self,
        column_names: Sequence[str],
        columns: Columns | None,
        source: str,
        *,
        detections: bool,
        attribute_keys: frozenset[str] = frozenset(),
        non_scalar_columns: Iterable[str] = (),
    ) -> None:
        self.column_names, self.source, self.is_detections = list(column_names), source, detections
        self.option = format_columns_option(detections=detections)
        self.box_format_option = format_option("box_format" if detections else "gt_box_format")
        self._unused_roles = self.get_unused_roles()
        self._aliases = {column_name: column_name for column_name in column_names}
        self.explicit: set[str] = set()
        self.by_role: dict[str, list[str]] = {}
        if isinstance(columns, tuple):
            self._rename_columns(columns)
        elif columns:
            self._assign_explicit_roles(columns)
        self._infer_roles()
        self.attribute_keys = attribute_keys
        self._attribute_candidates = self._find_attribute_columns(set(non_scalar_columns))
        self.check_unique_attributes(attribute_keys)
        self.attribute_columns = {
            key: names[0] for key, names in self._attribute_candidates.items() if len(names) == 1
        }

    @property
    def role_columns(self) -> list[str]:
        """The columns that have a role, in the table's order."""
        assigned = {
            column_name for column_names in self.by_role.values() for column_name in column_names
        }
        return [column_name for column_name in self.column_names if column_name in assigned]

    @property
    def used_columns(self) -> list[str]:
        """The columns to read: `role_columns`, then the other attributes."""
        return list(dict.fromkeys([*self.role_columns, *self.attribute_columns.values()]))

    def get_unused_roles(self) -> frozenset[str]:
        return _GROUND_TRUTH_ROLES if self.is_detections else _DETECTION_ROLES

    def format_selection_hint(self, role: str) -> str:
        """Format the advice for several columns that compete for `role`."""
        hint = ", or to directory=NAME if one holds the directory" if role == "image" else ""
        return f"Set {self.option} to {role}=NAME to select one{hint}"

    def check_unique_attributes(self, keys: frozenset[str]) -> None:
        for key, names in self._attribute_candidates.items():
            if len(names) > 1 and is_named(key, keys):
                raise InputError(
                    f"{self.source}: the columns {format_list(names)} repeat a name; rename one"
                )

    @property
    def names(self) -> set[str]:
        """The normalized names of all columns."""
        return set(map(self.get_name, self.column_names))

    def get_name(self, column_name: str) -> str:
        """Return the normalized name that determines how a column is interpreted."""
        return normalize_column_name(self._aliases[column_name])

    def get_key_columns(self, role: str) -> list[str]:
        """Return every column on which a row's `image` or `class` depends."""
        roles = ("image", "directory", "sequence", "detector") if role == "image" else (role,)
        return [column_name for related in roles for column_name in self.by_role.get(related, ())]

    def check_keys(self) -> None:
        """Raise `InputError` without an image column, or if an unknown column may be the class."""
        if "image" not in self.by_role:
            raise InputError(
                f"{self.source}: no image column among {format_list(self.column_names, 20)}. "
                f"Set {self.option} to image=NAME"
            )
        if "class" in self.by_role or "class" in self.explicit:
            return
        role_columns = self.role_columns
        if candidates := [
            column_name
            for column_name in self.column_names
            if column_name not in role_columns
            and get_role(self._aliases[column_name]) not in self._unused_roles - {"detector"}
            and not _NOT_A_CLASS.fullmatch(self.get_name(column_name))
        ]:
            raise InputError(
                f"{self.source}: no class column, unless it is among "
                f"{format_list(candidates, 20)}. Set {self.option} to class=NAME, or to class= "
                "if the table has one class"
            )

    def _find_attribute_columns(self, excluded: set[str]) -> dict[str, list[str]]:
        """Group the requested columns by key. A row identifier must be requested by name."""
        for role, column_names in self.by_role.items():
            excluded.update(() if role in _ATTRIBUTE_ROLES else column_names)
        columns: dict[str, list[str]] = {}
        for name in self.column_names if self.attribute_keys else ():
            key = get_attribute_key(name if name in self.role_columns else self._aliases[name])
            is_skipped = not is_named(key, self.attribute_keys) and is_row_id(self._aliases[name])
            if is_requested(key, self.attribute_keys) and name not in excluded and not is_skipped:
                columns.setdefault(key, []).append(name)
        return columns

    def _rename_columns(self, names: tuple[str, ...]) -> None:
        if len(names) != len(self.column_names):
            raise InputError(
                f"{self.source} has {format_count(len(self.column_names), 'column')}, but "
                f"{self.option} lists {len(names)}. List every column, or use ROLE=NAME assignments"
            )
        self._aliases = dict(zip(self.column_names, names, strict=True))

    def _assign_explicit_roles(self, assignments: dict[str, str]) -> None:
        for key, name in assignments.items():
            role = get_role(key) or ""
            if role in self._unused_roles:
                table_name = "detections" if self.is_detections else "ground truth"
                raise InputError(f"{self.option}: {key} has no effect on {table_name}; remove it")
            self.explicit.add(role)
            if role == "box" and name and (fields := self._find_struct_fields(name)):
                self.explicit.remove(role)
                self._assign_explicit_roles(fields)
            elif name:
                column_name = self._find_column(name)
                self.by_role[role] = [column_name]
                # `class=category_id` still holds category ids; `image_id=image` declares ids.
                if normalize_column_name(key) != role or get_role(column_name) != role:
                    self._aliases[column_name] = key

    def _find_struct_fields(self, struct: str) -> dict[str, str]:
        prefix = f"{struct}."
        fields = {
            name.removeprefix(prefix): name for name in self.column_names if name.startswith(prefix)
        }
        return {field: name for field, name in fields.items() if get_role(field) in BOX_ROLES}

    def _find_column(self, name: str) -> str:
        matches = [column_name for column_name in self.column_names if column_name.strip() == name]
        if len(matches) != 1:
            raise InputError(
                f"{self.source}: {self.option} names {format_value(name)}, which must occur "
                f"once among the columns {format_list(self.column_names, 20)}"
            )
        return matches[0]

    def _infer_roles(self) -> None:
        assigned = self.role_columns
        other_input = "ground_truth" if self.is_detections else "detections"
        for column_name in sorted(
            self.column_names, key=lambda name: get_preference(self._aliases[name])
        ):
            role = get_role(alias := self._aliases[column_name])
            if (
                role is None
                or role in self.explicit | self._unused_roles
                or column_name in assigned
                or get_owner(alias) == other_input
            ):
                continue
            unit = _UNIT.search(alias)
            if role != "area" or not unit or _PIXEL_UNIT.fullmatch(normalize_column_name(unit[1])):
                self.by_role.setdefault(role, []).append(column_name)
        for role, column_names in self.by_role.items():
            if len(set(map(self.get_name, column_names))) < len(column_names):
                raise InputError(
                    f"{self.source}: the columns {format_list(column_names)} repeat a name. "
                    f"Remove one, or set {self.option} to {role.replace(' ', '_')}=NAME"
                )
