"""One small dataset in every format, and the rows that reading it must give."""

import io
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import detection_eval as de
from detection_eval.data.units import convert_to_pixels
from detection_eval.formats.registry import DETECTION_FORMATS, GROUND_TRUTH_FORMATS

# Every image is 200 x 100 pixels, and image c is empty.
OBJECTS = [
    ("a", "cat", [10, 20, 60, 70]),
    ("a", "dog", [100.5, 10, 190, 50]),
    ("b", "cat", [150, 60, 200, 100]),
]
SCORES = [0.9, 0.25, 0.5]
NAMES = ["cat", "dog"]


def list_rows(table):
    """List (image, class, corners) for each box, in pixels if the image sizes are known."""
    table = convert_to_pixels(table)
    return [
        (table.images.ids[image], table.classes.names[label], np.round(box, 9).tolist())
        for image, label, box in zip(table.image, table.label, table.boxes, strict=True)
    ]


def encode_image(width=200, height=100, kind="JPEG", orientation=None):
    exif, data = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation or 1
    Image.new("RGB", (width, height)).save(data, kind, **({"exif": exif} if orientation else {}))
    return data.getvalue()


def encode_parquet(columns):
    data = io.BytesIO()
    pq.write_table(pa.table(columns), data)
    return data.getvalue()


def format_voc_xml(body, size=(200, 100)):
    return (
        "<annotation>\n<size><width>{}</width><height>{}</height></size>\n{}</annotation>".format(
            *size, body
        )
    )


def format_voc_object(name, box, extra=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>\n"


def format_row(*values):
    return " ".join(map(str, values)) + "\n"


def get_corners(box):
    xmin, ymin, xmax, ymax = box
    return [xmin, ymin, xmax, ymin, xmax, ymax, xmin, ymax]


def to_xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def create_files(format_name, *, scored):
    """Return {path: content} of the dataset, as ground truth or as detections with scores."""
    assert format_name in SAMPLE_BUILDERS, f"add {format_name!r} to SAMPLE_BUILDERS in {__file__}"
    records = [
        Record(image, name, box, [score] if scored else [])
        for (image, name, box), score in zip(OBJECTS, SCORES, strict=True)
    ]
    return SAMPLE_BUILDERS[format_name](records, scored)


class Record(NamedTuple):
    image: str
    name: str
    box: list
    scores: list
    """One score for a detection, and none for ground truth."""

    @property
    def score_field(self):
        return {"score": self.scores[0]} if self.scores else {}


def group_by_image(records, render):
    return {image: [render(row) for row in records if row.image == image] for image in "abc"}


def build_image_files(records, list_fields):
    lines = group_by_image(records, lambda row: format_row(*list_fields(row)))
    return {f"{image}.txt": "".join(lines[image]) for image in lines}


def build_class_files(records, prefix, list_coordinates):
    return {
        f"{prefix}{name}.txt": "".join(
            format_row(row.image, *row.scores, *list_coordinates(row.box))
            for row in records
            if row.name == name
        )
        for name in NAMES
    }


def format_csv(rows):
    return "".join(",".join("" if v is None else str(v) for v in row) + "\n" for row in rows)


def build_text(records, scored):
    return build_image_files(records, lambda row: [row.name, *row.scores, *row.box])


def build_kitti(records, scored):
    box_3d = [1, 1, 2, 3, 1, 9, 0.1]
    return build_image_files(
        records, lambda row: [row.name, 0, 0, -1.5, *row.box, *box_3d, *row.scores]
    )


def build_yolo(records, scored):
    def list_fields(row):
        x, y, width, height = to_xywh(row.box)
        box = [(x + width / 2) / 200, (y + height / 2) / 100, width / 200, height / 100]
        return [NAMES.index(row.name), *box, *row.scores]

    labels = build_image_files(records, list_fields)
    images = {} if scored else {f"images/{image}.jpg": encode_image() for image in "abc"}
    return (
        {f"labels/{name}": labels[name] for name in labels} | images | {"classes.txt": "cat\ndog\n"}
    )


def build_devkit(records, scored):
    return build_class_files(records, "comp4_det_test_", list)


def build_dota(records, scored):
    if scored:
        return build_class_files(records, "Task1_", get_corners)
    return build_image_files(records, lambda row: [*get_corners(row.box), row.name, 0])


def build_voc(records, scored):
    def format_object(row):
        score = f"<score>{row.scores[0]}</score>" if scored else ""
        return format_voc_object(row.name, row.box, score)

    objects = group_by_image(records, format_object)
    return {f"{image}.xml": format_voc_xml("".join(objects[image])) for image in objects}


def build_cvat(records, scored):
    def format_box(row):
        corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*row.box)
        score = f'<attribute name="score">{row.scores[0]}</attribute>' if scored else ""
        return f'<box label="{row.name}" {corners}>{score}</box>\n'

    body = "".join(
        f'<image name="{image}.jpg" width="200" height="100">\n{"".join(boxes)}</image>\n'
        for image, boxes in group_by_image(records, format_box).items()
    )
    return {"annotations.xml": f"<annotations>\n{body}</annotations>"}


def build_labelme(records, scored):
    def build_shape(row):
        points = [row.box[:2], row.box[2:]]
        return {"label": row.name, "points": points, "shape_type": "rectangle", **row.score_field}

    return {
        f"{image}.json": json.dumps({"shapes": shapes, "imageWidth": 200, "imageHeight": 100})
        for image, shapes in group_by_image(records, build_shape).items()
    }


def build_label_studio(records, scored):
    def build_region(row):
        x, y, width, height = to_xywh(row.box)
        percentages = {"x": x / 2, "y": y, "width": width / 2, "height": height}
        value = percentages | {"rectanglelabels": [row.name]}
        size = {"original_width": 200, "original_height": 100}
        return {"type": "rectanglelabels", "value": value, **size, **row.score_field}

    key = "predictions" if scored else "annotations"
    tasks = [
        {"data": {"image": f"/data/upload/3/0a1b2c3d-{image}.jpg"}, key: [{"result": regions}]}
        for image, regions in group_by_image(records, build_region).items()
    ]
    return {"export.json": json.dumps(tasks)}


def build_coco(records, scored):
    annotations = [
        {"image_id": row.image, "category_id": NAMES.index(row.name) + 1, "bbox": to_xywh(row.box)}
        | (row.score_field or {"id": index})
        for index, row in enumerate(records, 1)
    ]
    dataset = {
        "images": [
            {"id": image, "file_name": f"{image}.jpg", "width": 200, "height": 100}
            for image in "abc"
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(NAMES, 1)],
        "annotations": annotations,
    }
    return {"instances.json": json.dumps(dataset)}


def build_open_images(records, scored):
    header = ["ImageID", "LabelName", "XMin", "XMax", "YMin", "YMax"]
    rows = [header + (["Score"] if scored else ["IsGroupOf"])] + [
        [image, name, xmin / 200, xmax / 200, ymin / 100, ymax / 100, *(scores or [0])]
        for image, name, (xmin, ymin, xmax, ymax), scores in records
    ]
    labels = "ImageID,LabelName,Confidence\na,cat,1\na,dog,1\nb,cat,1\nc,cat,0\n"
    return {"boxes.csv": format_csv(rows)} | ({} if scored else {"labels.csv": labels})


def list_table_rows(records, scored):
    header = ["image", "class", "xmin", "ymin", "xmax", "ymax", *(["score"] if scored else [])]
    rows = [[row.image, row.name, *row.box, *row.scores] for row in records]
    return [header, *rows, ["c", *[None] * (len(header) - 1)]]


def build_csv(records, scored):
    return {"boxes.csv": format_csv(list_table_rows(records, scored))}


def build_parquet(records, scored):
    columns = zip(*list_table_rows(records, scored), strict=True)
    return {"boxes.parquet": encode_parquet({name: values for name, *values in columns})}


SAMPLE_BUILDERS = {
    "voc": build_voc,
    "cvat": build_cvat,
    "dota": build_dota,
    "devkit": build_devkit,
    "kitti": build_kitti,
    "yolo": build_yolo,
    "text": build_text,
    "coco": build_coco,
    "label-studio": build_label_studio,
    "labelme": build_labelme,
    "csv": build_csv,
    "open-images": build_open_images,
    "parquet": build_parquet,
}
READERS = [
    *((name, False) for name in GROUND_TRUTH_FORMATS),
    *((name, True) for name in DETECTION_FORMATS),
]
"""(format name, scored) for every registered reader."""


def create_sized_ground_truth():
    sizes = dict.fromkeys("abc", (200, 100))
    return de.GroundTruth.from_arrays(
        *zip(*OBJECTS, strict=True), image_ids=list("abc"), image_sizes=sizes
    )
