"""Decide whether a column of a table with one row per box describes the images or the boxes."""

import re
from typing import Literal

import numpy as np

from detection_eval._utils.arrays import Ints
from detection_eval.exceptions import InputError, format_option, format_value

from .attribute_columns import MISSING, Attribute, group_by_image

# These describe a box, even in a table where no image has two different values.
_BOX_KEY = re.compile(
    r"(is)?(occluded|truncated|depiction|inside)|occlusion|truncation|pose"
    r"|(object|detection|detector|model).*"
)
# These describe an image, even in a table where no image has two rows.
_IMAGE_KEY = re.compile(r"image.*|weather|light(ing)?|timeofday|scene|camera|sequence|video|split")


def infer_level(
    key: str, attribute: Attribute, image: Ints, image_count: int, box_count: int
) -> Literal["image", "box", "ambiguous"]:
    """Infer the level of a column. `image` has each row's image, and `box_count` rows have a box.

    A column is trivially constant within the images if none has two rows. That is no evidence, and
    the two levels score differently: only an image condition removes the other images' errors.
    """
    name = re.sub(r"[\W_]", "", key.casefold())
    if _BOX_KEY.fullmatch(name) or group_by_image(attribute, image, image_count) is None:
        return "box"
    described_images = image[attribute.codes != MISSING]
    is_image_level = (
        _IMAGE_KEY.fullmatch(name)
        or len(attribute.values) < 2
        or len(described_images) > box_count  # A row without a box has a value.
        or len(np.unique(described_images)) < len(described_images)
    )
    return "image" if is_image_level else "ambiguous"


def build_ambiguous_level_error(source: str, key: str, noun: str) -> InputError:
    return InputError(
        f"{source}: no image has two {noun}s with a value of {format_value(key)}, so it may "
        f"describe the images or the {noun}s. For the images, pass a table with that column (this "
        f"one, if it is CSV or Parquet) as {format_option('attributes')}. For the {noun}s, rename "
        f"it to {format_value(f'{noun}_{key}')}"
    )
