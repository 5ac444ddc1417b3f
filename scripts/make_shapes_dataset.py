"""Generate datasets/shapes: a small synthetic dataset in VOC format, with two simulated detectors.

    python scripts/make_shapes_dataset.py [DIRECTORY]

`careful` has high precision and low recall. `eager` has high recall and many false
positives. Their precision-recall curves cross.
"""

import random
import sys
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

SEED = 7
WIDTH, HEIGHT = 160, 120
SPLITS = {"train": 40, "test": 60}
COLORS = {"circle": (214, 96, 77), "square": (67, 147, 195), "triangle": (90, 174, 97)}

Box = tuple[float, float, float, float]


class Shape(NamedTuple):
    name: str
    box: Box
    """1-based and inclusive, as in VOC."""
    difficult: bool


class Detector(NamedTuple):
    recall: float
    jitter: float
    """The standard deviation of each coordinate, relative to the object's width."""
    confusion_rate: float
    duplicate_rate: float
    fp_rate: float
    """The probability of each of an image's four possible false positives."""
    fp_score: float


DETECTORS = {
    "careful": Detector(0.74, 0.05, 0.03, 0.05, fp_rate=0.12, fp_score=0.35),
    "eager": Detector(0.98, 0.075, 0.05, 0.2, fp_rate=0.45, fp_score=0.55),
}


def sample_box(rng: random.Random, min_width: int, max_width: int) -> Box:
    width = rng.randint(min_width, max_width)
    height = round(width * rng.uniform(0.85, 1.15))
    left, top = rng.randint(1, WIDTH - width + 1), rng.randint(1, HEIGHT - height + 1)
    return left, top, left + width - 1, top + height - 1


def has_overlap(a: Box, b: Box) -> bool:
    return min(a[2], b[2]) - max(a[0], b[0]) > 4 and min(a[3], b[3]) - max(a[1], b[1]) > 4


def sample_shapes(rng: random.Random) -> list[Shape]:
    shapes: list[Shape] = []
    for _ in range(rng.choice([0, 2, 3, 3, 4, 4, 5, 5, 6])):
        difficult = rng.random() < 0.1
        box = sample_box(rng, 7, 11) if difficult else sample_box(rng, 18, 50)
        if not any(has_overlap(box, other.box) for other in shapes):
            shapes.append(Shape(rng.choice(list(COLORS)), box, difficult))
    return shapes


def draw_image(shapes: list[Shape], rng: random.Random) -> Image.Image:
    background = rng.randint(225, 245)
    image = Image.new("RGB", (WIDTH, HEIGHT), (background, background, background - 8))
    canvas = ImageDraw.Draw(image)
    for name, box, difficult in shapes:
        left, top, right, bottom = (coordinate - 1 for coordinate in box)
        color = tuple(
            (c + background) // 2 if difficult else c + rng.randint(-20, 20) for c in COLORS[name]
        )
        if name == "triangle":
            canvas.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], color)
        else:
            (canvas.ellipse if name == "circle" else canvas.rectangle)(
                (left, top, right, bottom), color
            )
    return image


def format_annotation(image: str, shapes: list[Shape]) -> str:
    lines = [
        "<annotation>",
        f"  <filename>{image}.jpg</filename>",
        "  <source><database>synthetic shapes</database></source>",
        f"  <size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>",
    ]
    for name, box, difficult in shapes:
        coordinates = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        elements = "".join(f"<{tag}>{value}</{tag}>" for tag, value in coordinates)
        lines += [
            "  <object>",
            f"    <name>{name}</name>",
            f"    <difficult>{difficult:d}</difficult>",
            f"    <bndbox>{elements}</bndbox>",
            "  </object>",
        ]
    return "\n".join([*lines, "</annotation>", ""])


def simulate_detections(
    shapes: list[Shape], detector: Detector, rng: random.Random
) -> list[tuple[str, float, Box]]:
    def jitter_box(box: Box) -> Box:
        deviation = detector.jitter * (box[2] - box[0]) * rng.choice([1, 1, 1, 1, 2.2])
        left, top, right, bottom = (coordinate + rng.gauss(0, deviation) for coordinate in box)
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def sample_score(mean: float) -> float:
        return rng.betavariate(7 * mean, 7 * (1 - mean))

    detections = []
    for name, box, difficult in shapes:
        if rng.random() < detector.recall * (0.4 if difficult else 1):
            if rng.random() < detector.confusion_rate:
                detections.append(
                    (
                        rng.choice([other for other in COLORS if other != name]),
                        sample_score(0.5),
                        jitter_box(box),
                    )
                )
                continue
            detections.append((name, sample_score(0.78), jitter_box(box)))
            if rng.random() < detector.duplicate_rate:
                detections.append((name, sample_score(0.4), jitter_box(box)))
    fp_count = sum(rng.random() < detector.fp_rate for _ in range(4))
    return detections + [
        (rng.choice(list(COLORS)), sample_score(detector.fp_score), sample_box(rng, 14, 44))
        for _ in range(fp_count)
    ]


def write_dataset(root: Path) -> None:
    rng = random.Random(SEED)
    texts: dict[str, str] = {}
    (root / "JPEGImages").mkdir(parents=True, exist_ok=True)
    splits = [split for split, image_count in SPLITS.items() for _ in range(image_count)]
    for number, split in enumerate(splits, 1):
        image, shapes = f"{number:06}", sample_shapes(rng)
        draw_image(shapes, rng).save(
            root / "JPEGImages" / f"{image}.jpg", quality=85, optimize=True
        )
        rows = [
            (f"Annotations/{image}.xml", format_annotation(image, shapes)),
            (f"ImageSets/Main/{split}.txt", f"{image}\n"),
        ]
        for detector_name, detector in DETECTORS.items() if split == "test" else ():
            for name, score, box in simulate_detections(shapes, detector, rng):
                row = f"{image} {score:.4f} {' '.join(f'{coordinate:.1f}' for coordinate in box)}\n"
                rows.append((f"results/{detector_name}/comp4_det_test_{name}.txt", row))
        for path, text in rows:
            texts[path] = texts.get(path, "") + text
    for path, text in texts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8", newline="")


if __name__ == "__main__":
    write_dataset(
        Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "datasets/shapes"
    )
