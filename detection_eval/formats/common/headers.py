"""Column roles, and the column names that are recognized for each."""

import re
from collections.abc import Sequence

from detection_eval.data.catalogs import normalize_name
from detection_eval.exceptions import InputError, format_value

# Among several columns of one role, the earlier alias is preferred.
_ALIASES = {
    "image": "imageid imgid image img imagename filename file imagefilename imagefile imgname "
    "imagepath imgpath filepath path",
    "class": "classname labelname categoryname class label category cls classes labels "
    "categoryid classid labelid clsid classindex classidx name",
    "score": "score confidence conf confidencescore scores prob probability",
    "xmin": "xmin xstart x1 left xtl minx xleft startx tlx topleftx",
    "ymin": "ymin ystart y1 top ytl miny ytop starty tly toplefty",
    "xmax": "xmax xend x2 right xbr maxx xright endx brx bottomrightx",
    "ymax": "ymax yend y2 bottom ybr maxy ybottom endy bry bottomrighty",
    "x0": "x0",
    "y0": "y0",
    "x": "x",
    "y": "y",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "width": "w width",
    "height": "h height",
    "box": "bbox box boxes bboxes boundingbox",
    "image width": "imagewidth imgwidth imagew imgw",
    "image height": "imageheight imgheight imageh imgh",
    "difficult": "difficult isdifficult",
    "crowd": "iscrowd crowd isgroupof",
    "area": "area",
    "split": "split subset",
}
# Roles that only qualify other columns, and so do not show that a line is a header.
_QUALIFIER_ALIASES = {
    "ignore": "ignore ignored isignored",
    "directory": "directory folder dir dirname foldername directoryname imagedirectory "
    "imagefolder imagedir imgdir imgfolder subdirectory subfolder subdir",
    "sequence": "sequence sequenceid video videoid videoname camera cameraid scene sceneid clip "
    "frame frameid page",
    "detector": "detector detectorname model modelname modelid modelversion run runid runname "
    "experiment checkpoint ckpt weights epoch method algorithm net network arch architecture "
    "backbone version fold seed",
}
ROLES = (*_ALIASES, *_QUALIFIER_ALIASES)
BOX_ROLES = ("xmin", "ymin", "xmax", "ymax", "x0", "y0", "x", "y", "cx", "cy", "width", "height")
NUMERIC_ROLES = (*BOX_ROLES, "score", "area", "image width", "image height")
_ROLE_BY_ALIAS = {alias: role for role, aliases in _ALIASES.items() for alias in aliases.split()}
_QUALIFIER_ROLES = {
    alias: role for role, text in _QUALIFIER_ALIASES.items() for alias in text.split()
}
_PREFERENCE = {alias: rank for rank, alias in enumerate(_ROLE_BY_ALIAS)}
_PREFIX = re.compile(r"^(?:(?:bounding|b)?box(?:es)?|bndbox|rel)(?=.)")
# A table that pairs objects with detections marks the columns of each, as in `pred_label`.
_OWNER_PREFIX = re.compile(
    r"(?P<detections>pred(?:icted|iction)?|det(?:ected|ection)?)"
    r"|(?P<ground_truth>gt|groundtruth|true|actual)"
)
_OWNED_ROLES = ("class", "score", "box", *BOX_ROLES)
# In a box format with a width, `x` may be the left edge or the center.
_COMPATIBLE_FIELDS = {"x": ("xmin", "cx"), "y": ("ymin", "cy"), "xmin": ("x",), "ymin": ("y",)}
# In `x0 y0 x1 y1`, the names `x1` and `y1` denote the maximum.
_ZERO_BASED_ROLES = {"x0": "xmin", "y0": "ymin", "xmin": "xmax", "ymin": "ymax"}
# A header names the four coordinates, and may have a few unrecognized columns.
_MIN_RECOGNIZED_COLUMNS, _MAX_UNRECOGNIZED_COLUMNS = 4, 2
ATTRIBUTE_PREFIX = "attributes."
"""Marks a column as an attribute, whatever follows. The fields of such a struct have it too."""


def get_attribute_key(column_name: str) -> str:
    return normalize_name(column_name).removeprefix(ATTRIBUTE_PREFIX)


def normalize_column_name(name: str) -> str:
    """Remove letter case, punctuation and a bracketed unit from a column name."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower())


def _get_primary_role(name: str) -> str | None:
    normalized = normalize_column_name(name)
    prefix = _OWNER_PREFIX.match(normalized)
    alias = normalized[prefix.end() :] if prefix else normalized
    role = _ROLE_BY_ALIAS.get(alias) or _ROLE_BY_ALIAS.get(_PREFIX.sub("", alias))
    return role if not prefix or role in _OWNED_ROLES else None


def get_owner(name: str) -> str | None:
    """Return "detections" or "ground_truth" if a prefix reserves the column for that input."""
    prefix = _OWNER_PREFIX.match(normalize_column_name(name))
    return prefix.lastgroup if prefix and _get_primary_role(name) else None


def get_role(name: str) -> str | None:
    """Return the role of a column name, or None if it is not recognized."""
    return _get_primary_role(name) or _QUALIFIER_ROLES.get(normalize_column_name(name))


def get_preference(name: str) -> int:
    """Return the sort key among columns of one role. `bbox_x` is first, and `pred_x` last."""
    return _PREFERENCE.get(normalize_column_name(name), len(_PREFERENCE) if get_owner(name) else -1)


def is_open_images(column_names: Sequence[str]) -> bool:
    """Return whether the columns include Open Images' `ImageID` and `LabelName`."""
    return {"imageid", "labelname"} <= set(map(normalize_column_name, column_names))


def group_columns_by_role(column_names: Sequence[str]) -> dict[str, list[str]]:
    """Group the recognized column names by role, in order of preference. Omit qualifiers."""
    columns_by_role: dict[str, list[str]] = {}
    for name in sorted(column_names, key=get_preference):
        if role := _get_primary_role(name):
            columns_by_role.setdefault(role, []).append(name)
    return columns_by_role


def is_header(tokens: Sequence[str], fields: Sequence[str], location: str) -> bool:
    """Return whether a line names columns. Raise `InputError` if they contradict `fields`."""
    roles = [role for role in map(_get_primary_role, tokens) if role and role != "difficult"]
    if len(roles) < max(_MIN_RECOGNIZED_COLUMNS, len(tokens) - _MAX_UNRECOGNIZED_COLUMNS):
        return False
    if "x0" in roles:
        roles = [_ZERO_BASED_ROLES.get(role, role) for role in roles]
    for role, field in zip(roles[::-1], fields[::-1], strict=False):
        if field not in (role, *_COMPATIBLE_FIELDS.get(role, ())):
            raise InputError(
                f"{location}: the header is {format_value(' '.join(tokens))}, but rows would be "
                f"read as `{' '.join(fields)}`. Set box_format (--box-format) or gt_box_format "
                "(--gt-box-format), or format (--format) to yolo for rows with the score last"
            )
    return True
