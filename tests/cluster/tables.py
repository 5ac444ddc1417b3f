"""Write synthetic datasets as Parquet tables and stores."""

import pyarrow as pa
import pyarrow.parquet as pq

from detection_eval.formats.parquet.store import write_store
from tests.support.synthetic import create_dataset


def create_small_dataset(seed, **changes):
    return create_dataset(seed, **{"images": 20, "classes": 3, "detections": 20} | changes)


def write_stores(directory, ground_truth, detections):
    paths = directory / "ground_truth", directory / "detections"
    for table, path in zip((ground_truth, detections), paths, strict=True):
        write_store(table, path, part_rows=45)
    return paths


def _convert_rows(rows):
    """Convert synthetic rows to dicts with common column names and xyxy boxes."""
    return [
        {
            "image": f"frame{row['image']}",
            "class": f"class{row['label']}",
            "xmin": float(row["box"][0]),
            "ymin": float(row["box"][1]),
            "xmax": float(row["box"][0] + row["box"][2]),
            "ymax": float(row["box"][1] + row["box"][3]),
            **{key: row[key] for key in ("score", "difficult", "crowd") if key in row},
        }
        for row in rows
    ]


def create_rows(dataset):
    """Return objects and detections as lists of dicts. A row without a box declares each image."""
    objects = _convert_rows(dataset.objects)
    image_rows = [
        dict.fromkeys(objects[0]) | {"image": f"frame{image}"} for image in dataset.images
    ]
    return image_rows[::2] + objects + image_rows[1::2], _convert_rows(dataset.detections)


def write_parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    pq.write_table(table, path, **{"row_group_size": 25} | options)
    return path
