"""Boxes, polygons, masks and keypoints: one module each for storage, area and overlap."""

from .base import Geometry, Shapes
from .boxes import BoxGeometry
from .keypoints import KeypointGeometry, Keypoints
from .masks import MaskGeometry, Masks
from .polygons import PolygonGeometry, Polygons

__all__ = ["GEOMETRIES", "Keypoints", "Masks", "Polygons", "Shapes"]

GEOMETRIES: frozendict[str, type[Geometry]] = frozendict(
    box=BoxGeometry, polygon=PolygonGeometry, mask=MaskGeometry, keypoints=KeypointGeometry
)
"""The implementation of each value of `Protocol.geometry`."""
