"""Every reader on the same 500k detections, from the path to a validated table."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
lazy import polars

import detection_eval as de

from .harness import Harness
from .workloads import Workload, create_coco_workload


def group_by_image(workload: Workload) -> dict[int, list[tuple[str, list[float], float]]]:
    """Group the detections by image, as rows of class name, corners and score."""
    images: dict[int, list] = {image: [] for image in workload.image_ids.tolist()}
    for image, label, (x, y, w, h), score in workload.detections.iterate_records():
        images[image].append((f"class{label}", [x, y, round(x + w, 2), round(y + h, 2)], score))
    return images


def write_image_files(directory: Path, suffix: str, render, workload: Workload) -> Path:
    directory.mkdir()
    for image, rows in group_by_image(workload).items():
        (directory / f"{image}{suffix}").write_text(render(rows, workload.image_size))
    return directory


def format_text(rows: list, image_size: int) -> str:
    return "".join("{} {} {} {} {} {}\n".format(name, score, *box) for name, box, score in rows)


def format_yolo(rows: list, image_size: int) -> str:
    def format_line(name: str, box: list[float], score: float) -> str:
        left, top, right, bottom = (coordinate / image_size for coordinate in box)
        values = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, score)
        return f"{int(name[5:]) - 1} {' '.join(f'{value:g}' for value in values)}\n"

    return "".join(format_line(*row) for row in rows)


def format_kitti(rows: list, image_size: int) -> str:
    line = "{} -1 -1 -10 {} {} {} {} -1 -1 -1 -1000 -1000 -1000 -10 {}\n"
    return "".join(line.format(name, *box, score) for name, box, score in rows)


def format_voc(rows: list, image_size: int) -> str:
    element = (
        "<object><name>{}</name><difficult>0</difficult><score>{}</score><bndbox><xmin>{}</xmin>"
        "<ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>\n"
    )
    size = f"<size><width>{image_size}</width><height>{image_size}</height></size>"
    return f"<annotation>{size}{''.join(element.format(n, s, *b) for n, b, s in rows)}</annotation>"


def format_labelme(rows: list, image_size: int) -> str:
    shapes = [
        {"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle", "score": score}
        for name, box, score in rows
    ]
    return json.dumps({"shapes": shapes, "imageWidth": image_size, "imageHeight": image_size})


def write_cvat(path: Path, workload: Workload) -> Path:
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}">'
    box += '<attribute name="score">{}</attribute></box>\n'
    images = (
        f'<image name="{image}.jpg">{"".join(box.format(n, *b, s) for n, b, s in rows)}</image>'
        for image, rows in group_by_image(workload).items()
    )
    path.write_text(f"<annotations>{''.join(images)}</annotations>")
    return path


def write_label_studio(path: Path, workload: Workload) -> Path:
    def create_region(name: str, box: list[float], score: float) -> dict:
        left, top, right, bottom = (100 * coordinate / workload.image_size for coordinate in box)
        value = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        return {
            "type": "rectanglelabels",
            "value": value | {"rectanglelabels": [name]},
            "score": score,
        }

    tasks = [
        {
            "data": {"image": f"{image}.jpg"},
            "predictions": [{"result": [create_region(*r) for r in rows]}],
        }
        for image, rows in group_by_image(workload).items()
    ]
    path.write_text(json.dumps(tasks))
    return path


def run_suite(harness: Harness) -> None:
    workload, temporary_directory = create_coco_workload(), harness.temporary_directory
    names = [f"class{label}" for label in range(1, workload.class_count + 1)]
    names_by_id, boxes = dict(enumerate(names, 1)), workload.detections
    ground_truth, unrounded = workload.create_tables(names=names_by_id)
    detections = de.Detections.from_arrays(
        boxes.image, boxes.label, unrounded.boxes.round(2), boxes.value, names=names_by_id
    )

    def convert_detections(to: str, directory: str) -> Path:
        return de.convert(
            ground_truth, detections, output=temporary_directory / directory, to=to
        ).detections

    def create_arrow_table(directory: str) -> pyarrow.Table:
        return pyarrow.csv.read_csv(convert_detections("csv", directory))

    def write_generic_parquet() -> Path:
        pyarrow.parquet.write_table(
            create_arrow_table("generic"), temporary_directory / "generic.parquet"
        )
        return temporary_directory / "generic.parquet"

    sources = {
        "Parquet from convert": partial(convert_detections, "parquet", "stored"),
        "Parquet, any table": write_generic_parquet,
        "Arrow table": partial(create_arrow_table, "arrow"),
        "pandas": lambda: create_arrow_table("pandas").to_pandas(),
        "Polars": lambda: polars.from_arrow(create_arrow_table("polars")),
        "CSV": partial(convert_detections, "csv", "csv"),
        "COCO results": lambda: workload.write_coco(temporary_directory)[1],
        "VOC devkit": partial(convert_detections, "voc", "devkit"),
        "text, 5,000 files": partial(
            write_image_files, temporary_directory / "text", ".txt", format_text, workload
        ),
        "YOLO, 5,000 files": partial(
            write_image_files, temporary_directory / "yolo", ".txt", format_yolo, workload
        ),
        "KITTI, 5,000 files": partial(
            write_image_files, temporary_directory / "kitti", ".txt", format_kitti, workload
        ),
        "VOC XML, 5,000 files": partial(
            write_image_files, temporary_directory / "voc", ".xml", format_voc, workload
        ),
        "LabelMe, 5,000 files": partial(
            write_image_files, temporary_directory / "labelme", ".json", format_labelme, workload
        ),
        "CVAT XML": partial(write_cvat, temporary_directory / "cvat.xml", workload),
        "Label Studio": partial(write_label_studio, temporary_directory / "tasks.json", workload),
    }
    # The other formats store class names.
    names_by_format = {"COCO": names_by_id, "YOLO": names}
    for name, factory in sources.items():
        if harness.is_selected(title := f"500k detections: {name}"):
            source = factory()
            class_names = names_by_format.get(name.split()[0].rstrip(","))
            read = partial(de.read_detections, source, ground_truth, names=class_names)
            np.testing.assert_allclose(
                compute_checksums(read()), compute_checksums(detections), rtol=1e-6, err_msg=name
            )
            harness.run_benchmark(title, read)


def compute_checksums(detections: de.Detections) -> list[float]:
    """Compute checksums that are invariant to row order, but not to values swapped between rows."""
    image = np.array([int(image) for image in detections.images.ids])[detections.image]
    label = np.array([int(name[5:]) for name in detections.classes.names])[detections.label]
    return [len(detections), *((image * label * detections.score) @ detections.boxes)]
