"""Image file lookup and thumbnail encoding."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import detection_eval as de

from .pages import create_coco_files, decode_thumbnails, encode_image, parse_data

LABEL, DETECTION = "cat 10 10 30 30\n", "cat 0.9 10 10 30 30\n"


def create_report(root, **options):
    return de.report(root / "set/labels.json", root / "detections.json", **options)


def get_thumbnail_names(page):
    return {name for name, image_file in decode_thumbnails(page.html).items() if image_file}


@pytest.mark.parametrize(
    ("labels", "image_file"),
    [
        ("set/ground-truth", "set/images/a.png"),
        ("set/labels/val", "set/images/val/a.png"),
        ("set/boxes", "set/boxes/a.PNG"),
        ("set/boxes", "set/JPEGImages/a.png"),
    ],
)
def test_images_are_located_from_directory_structure(write, labels, image_file):
    root = write(
        {f"{labels}/a.txt": LABEL, "detections/a.txt": DETECTION, image_file: encode_image()}
    )
    assert get_thumbnail_names(de.report(root / labels, root / "detections")) == {"a"}


@pytest.mark.parametrize(
    ("labels", "image_file"),
    [
        ("set/annotations/instances_val2017.json", "set/val2017/a.png"),
        ("set/valid/_annotations.coco.json", "set/valid/a.png"),
    ],
)
def test_images_are_located_from_coco_directory_structure(write, labels, image_file):
    files = create_coco_files(["a.png"])
    root = write({labels: files.pop("set/labels.json"), **files, image_file: encode_image()})
    assert get_thumbnail_names(de.report(root / labels, root / "detections.json")) == {"a.png"}


def test_report_of_result_uses_images_option(write):
    root = write({**create_coco_files(["a.png"]), "elsewhere/a.png": encode_image()})
    result = de.evaluate(root / "set/labels.json", root / "detections.json")
    assert get_thumbnail_names(de.report(result)) == set()
    assert get_thumbnail_names(de.report(result, images=root / "elsewhere")) == {"a.png"}
    assert "None of the gallery's images" in de.report(result, images=root / "set").warnings[-1]
    with pytest.raises(de.InputError, match=r"images \(--images\).*absent"):
        de.report(result, images=root / "absent")


def test_missing_or_corrupt_image_has_no_thumbnail(write):
    image_files = {
        "good.png": encode_image(),
        "cut.png": encode_image()[:60],
        "text.png": "not an image",
    }
    names = [*image_files, "absent.png"]
    page = create_report(
        write(
            create_coco_files(names)
            | {f"set/images/{name}": content for name, content in image_files.items()}
        )
    )
    assert get_thumbnail_names(page) == {"good.png"}
    assert [len(image["objects"]) for image in parse_data(page.html)["images"]] == [1] * 4
    assert "2 images could not be read: 'cut.png', 'text.png'." in page.warnings


@pytest.mark.parametrize("directory", ["set/images", "set"])
@pytest.mark.parametrize("name", ["../private/b.png", "../../private/b.png", "ROOT/private/b.png"])
def test_image_name_outside_dataset_is_skipped(write, tmp_path, directory, name):
    files = create_coco_files(["a.png", name.replace("ROOT", str(tmp_path))])
    page = create_report(
        write(files | {f"{directory}/a.png": encode_image(), "private/b.png": encode_image()})
    )
    assert get_thumbnail_names(page) == {"a.png"}
    assert "private" not in page.html


@pytest.mark.parametrize(
    ("name", "link", "target"),
    [("link/b.png", "link", "private"), ("harmless.png", "harmless.png", "private/b.png")],
)
def test_symlink_outside_dataset_is_skipped(write, name, link, target):
    files = {"set/images/a.png": encode_image(), "private/b.png": encode_image()}
    root = write(create_coco_files(["a.png", name]) | files)
    (root / "set/images" / link).symlink_to(root / target)
    page = create_report(root)
    assert get_thumbnail_names(page) == {"a.png"}
    assert "outside the dataset" in page.warnings[-1]


def test_yolo_list_entry_outside_dataset_is_skipped(write, tmp_path):
    files = {
        "set/data.yaml": "val: val.txt\nnames: [cat]\n",
        "set/val.txt": f"./images/a.png\n./empty/c.png\n{tmp_path}/private/b.png\n",
        "set/labels/a.txt": "0 0.5 0.5 0.2 0.2\n",
        **{f"detections/{name}.txt": "0 0.5 0.5 0.2 0.2 0.9\n" for name in "abc"},
        **dict.fromkeys(["set/images/a.png", "set/empty/c.png", "private/b.png"], encode_image()),
    }
    page = de.report(write(files) / "set/data.yaml", tmp_path / "detections")
    assert {name[-5:] for name in get_thumbnail_names(page)} == {"a.png", "c.png"}
    assert "outside the dataset: 'b.png'" in page.warnings[-1]


def test_sibling_directories_of_annotation_file_are_not_searched(write):
    root = write(
        create_coco_files(["a.png", "private/b.png"]) | {"set/private/a.png": encode_image()}
    )
    assert get_thumbnail_names(create_report(root)) == set()


@pytest.mark.parametrize(
    "links",
    [
        {"set/images": "store"},
        {"set/images/a.png": "store/a.png", "set/images/b.png": "store/b.png"},
        {"set/images/a.png": "store/b.png", "set/images/b.png": "store/a.png"},
    ],
)
def test_symlinked_dataset_has_thumbnails(write, links):
    image_files = {"store/a.png": encode_image(), "store/b.png": encode_image()}
    root = write(create_coco_files(["a.png", "b.png"]) | image_files)
    for link, target in links.items():
        (root / link).parent.mkdir(exist_ok=True)
        (root / link).symlink_to(root / target)
    assert get_thumbnail_names(create_report(root)) == {"a.png", "b.png"}


@pytest.mark.parametrize(
    ("declared_size", "dark_corner"), [((60, 80), (55, 5)), ((80, 60), (5, 5))]
)
def test_thumbnail_matches_annotated_orientation_and_has_no_metadata(
    write, declared_size, dark_corner
):
    image, exif = Image.new("RGB", (80, 60), "white"), Image.Exif()
    image.paste("black", (0, 0, 20, 20))
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "private"
    image_file = encode_image(image, "JPEG", exif=exif, comment="private")
    page = create_report(
        write(create_coco_files(["a.jpg"], declared_size) | {"set/images/a.jpg": image_file})
    )
    decoded = decode_thumbnails(page.html)["a.jpg"]
    assert b"private" not in decoded.fp.getvalue()
    assert not decoded.getexif()
    assert decoded.size == declared_size
    assert max(decoded.getpixel(dark_corner)) < 40


def test_boxes_are_scaled_to_resized_image(write):
    page = create_report(
        write(create_coco_files(["a.png"], (200, 150)) | {"set/images/a.png": encode_image()})
    )
    (image,) = parse_data(page.html)["images"]
    assert (image["size"], image["objects"]) == ([1000, 750], [[0, 50, 50, 150, 150]])


def test_thumbnails_normalize_16_bit_images_and_limit_size(write):
    uint16_image = Image.fromarray(np.tile(np.linspace(3000, 4000, 80).astype(np.uint16), (60, 1)))
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (750, 1000, 3), np.uint8))
    image_files = {
        "set/images/uint16.png": encode_image(uint16_image),
        "set/images/noise.bmp": encode_image(noise, "BMP"),
    }
    decoded = decode_thumbnails(
        create_report(write(create_coco_files(["uint16.png", "noise.bmp"]) | image_files)).html
    )
    assert len(decoded["noise.bmp"].fp.getvalue()) <= 30_000
    assert [round(decoded["uint16.png"].getpixel((x, 9))[0] / 127) for x in (0, 40, 79)] == [
        0,
        1,
        2,
    ]
