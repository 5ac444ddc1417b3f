"""Parsing and formatting of protocol fields, and suggestions for unknown names."""

from typing import get_args

import pytest

import detection_eval as de
from detection_eval.protocol.definition import PRESETS, PROTOCOL_FIELDS
from detection_eval.protocol.fields import format_field_value

SCHEME_ALIASES = {
    "all-point": ["every-point", "EveryPoint", "All Points", "all_points_interpolation", "area"],
    "11-point": [
        "11point",
        "11-points",
        "11 Point",
        "11pt",
        "eleven_point",
        "11-point interpolated",
    ],
    "101-point": ["101points"],
    "approximated": ["non-interpolated", "NonInterpolated", "no interpolation"],
    "trapezoid-ramp": ["Trapezoid Ramp"],
}


@pytest.mark.parametrize(
    ("alias", "expected"),
    [(alias, scheme) for scheme, aliases in SCHEME_ALIASES.items() for alias in aliases],
)
def test_scheme_alias_resolves_to_canonical_name(alias, expected):
    assert de.Protocol(scheme=alias).scheme == expected


def test_average_precision_accepts_scheme_aliases():
    """The envelope raises the second precision from 1/2 to 2/3."""
    curve = {"precision": [1, 1 / 2, 2 / 3], "recall": [1 / 4, 2 / 4, 3 / 4]}
    assert de.average_precision(**curve, scheme="Every point") == pytest.approx(7 / 12)
    assert de.average_precision(**curve, scheme="non_interpolated") == pytest.approx(13 / 24)


@pytest.mark.parametrize("name", ["interpolated", "1-point", "1-1-point", "-11-point", "11"])
def test_ambiguous_or_invalid_scheme_is_rejected(name):
    with pytest.raises(de.InputError, match="scheme"):
        de.Protocol(scheme=name)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"interpolation": "11-point"}, "scheme"),
        ({"iou_type": "bbox"}, "geometry"),
        ({"iou_threshold": 0.5}, "iou"),
        ({"iou_thresholds": [0.5]}, "iou"),
        ({"maxDets": 10}, "max_detections"),
        ({"max_det": 10}, "max_detections"),
        ({"conf": 0.25}, "min_score"),
        ({"dificult": "count"}, "difficult"),
        ({"geometry": "polgon"}, "polygon"),
        ({"scheme": "trapezoidal"}, "trapezoid"),
    ],
)
def test_unknown_name_suggests_the_nearest(changes, expected):
    with pytest.raises(de.InputError, match=rf"Did you mean '{expected}'\?"):
        de.Protocol().replace(**changes)


def test_unrelated_name_has_no_suggestion():
    with pytest.raises(de.InputError, match=r"choose from iou, .*empty_classes$"):
        de.Protocol().replace(device="cuda")


CUSTOM_PROTOCOL = de.Protocol(
    iou=[0.1, 1 / 3, 0.9],
    scheme=[0, 0.5, 1],
    sigmas=[1 / 3],
    min_score=1e-7,
    max_detections=[5, "all"],
    size_ranges={"Tiny": (0, 1234567.5), "rest": (1234567.5, "inf")},
)


@pytest.mark.parametrize("protocol", [*PRESETS.values(), CUSTOM_PROTOCOL], ids=lambda p: p.name)
def test_format_field_value_round_trips(protocol):
    texts = {name: format_field_value(name, getattr(protocol, name)) for name in PROTOCOL_FIELDS}
    assert de.Protocol(name=protocol.name, **texts) == protocol


def test_format_field_value_abbreviates_iou_range():
    assert format_field_value("iou", PRESETS["coco"].iou) == "0.5:0.95"


def test_literal_types_list_the_choices():
    for field in PROTOCOL_FIELDS.values():
        if field.type is not bool and "choices" in field.metadata:
            assert get_args(field.type) == field.metadata["choices"]
