"""The search for a dataset's image directory."""

import pytest

from detection_eval.data.image_files import find_image_directory, iterate_image_directories


@pytest.mark.parametrize(
    ("labels", "images", "expected"),
    [
        ("Annotations", ["images/a.jpg", "JPEGImages/a.jpg"], "JPEGImages"),
        ("labels", ["images/a.jpg", "JPEGImages/a.jpg"], "images"),
        ("labels/val", ["images/train/a.jpg", "images/val/a.jpg"], "images/val"),
        ("label_2", ["image_2/a.png", "images/a.png"], "image_2"),
        ("labels", ["imgs/a.jpg"], "imgs"),
        ("labels", ["labels/a.jpg", "images/a.jpg"], "labels"),
        ("output", ["images/a.jpg"], None),
    ],
)
def test_find_image_directory_follows_the_format_convention(write, labels, images, expected):
    root = write(dict.fromkeys([f"{labels}/a.txt", *images], ""))
    assert find_image_directory(root / labels) == (expected and root / expected)


def test_iterate_image_directories_never_yields_a_parent(write):
    root = write(dict.fromkeys(["set/gt.json", "set/img/a.jpg", "set/b.jpg", "images/c.jpg"], ""))
    directories = iterate_image_directories(root / "set/gt.json", None, lambda name: False)
    assert list(directories) == [root / "set/img"]
