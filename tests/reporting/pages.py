"""Report test inputs, and helpers that parse a page without a browser."""

import base64
import io
import json

import lxml.html
from PIL import Image

import detection_eval as de
from tests.conftest import SHAPES

CAREFUL, EAGER = SHAPES / "results" / "careful", SHAPES / "results" / "eager"
SPECIAL_NAMES = (
    "</script><img src=x onerror=alert(1)>",
    "R&D",
    "$x^$",
    "a/b",
    "交通灯",
    "_hidden",
    "{{ 7*7 }}<!--",
    "__proto__",
)


def create_special_name_tables():
    """Create tables in which each special name is a class and an image with one TP, FP and FN."""
    names = [*SPECIAL_NAMES] * 2
    first, second, third = ([[x, 10, x + 30, 60]] * len(SPECIAL_NAMES) for x in (10, 50, 90))
    scores = [0.9] * len(SPECIAL_NAMES) + [0.95] * len(SPECIAL_NAMES)
    return (
        de.GroundTruth.from_arrays(names, names, first + second),
        de.Detections.from_arrays(names, names, first + third, scores),
    )


def parse_data(html):
    return json.loads(lxml.html.fromstring(html).get_element_by_id("data").text)


def get_element_text(html, element):
    return lxml.html.fromstring(html).get_element_by_id(element).text_content()


def decode_thumbnails(html):
    """Decode the thumbnails by image name. An unavailable one is None."""
    return {
        image["name"]: image["thumbnail"]
        and Image.open(io.BytesIO(base64.b64decode(image["thumbnail"].partition(",")[2])))
        for image in parse_data(html)["images"]
    }


def encode_image(image=None, image_format="PNG", **options):
    (image or Image.new("RGB", (80, 60), "red")).save(
        encoded := io.BytesIO(), image_format, **options
    )
    return encoded.getvalue()


def create_coco_files(names, size=(80, 60)):
    """Create COCO files with one object in each image of `names`, and one detection."""
    width, height = size
    box = {"category_id": 1, "bbox": [10, 10, 20, 20]}
    labels = {
        "images": [
            {"id": index, "file_name": name, "width": width, "height": height}
            for index, name in enumerate(names)
        ],
        "annotations": [{"id": index, "image_id": index, **box} for index in range(len(names))],
        "categories": [{"id": 1, "name": "cat"}],
    }
    detections = [{"image_id": 0, "score": 0.9, **box}]
    return {"set/labels.json": json.dumps(labels), "detections.json": json.dumps(detections)}
