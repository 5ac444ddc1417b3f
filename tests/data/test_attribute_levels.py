"""A column of a table in which no image has two rows."""

import pytest

import detection_eval as de

HEADER = "image,class,xmin,ymin,xmax,ymax"


def write_tables(write, object_key="unused", detection_key="other"):
    """The object of image a is detected. That of b is missed, with a higher false positive."""
    directory = write(
        {
            "gt.csv": f"{HEADER},{object_key}\na,cat,0,0,9,9,x\nb,cat,0,0,9,9,y\n",
            "pred.csv": f"{HEADER},score,{detection_key}\n"
            "a,cat,0,0,9,9,0.5,x\nb,cat,20,20,29,29,0.9,y\n",
        }
    )
    return directory / "gt.csv", directory / "pred.csv", "voc2012"


@pytest.mark.parametrize(("index", "noun"), [(0, "object"), (1, "detection")])
def test_ambiguous_column_is_rejected_with_working_advice(write, index, noun):
    sources = write_tables(write, **{f"{noun}_key": "kind"})
    with pytest.raises(de.InputError, match=f"--attributes.* rename it to '{noun}_kind'"):
        de.evaluate(*sources, where="kind=x")
    assert de.evaluate(*sources, where="kind=x", attributes=sources[index]).map == 1
    # Image b remains: with its false positive if its object is ignored, else with its miss.
    sources = write_tables(write, **{f"{noun}_key": f"{noun}_kind"})
    assert de.evaluate(*sources, where=f"{noun}_kind=x").map == 0.5


@pytest.mark.parametrize(("key", "expected_map"), [("weather", 1), ("model", 0.5)])
def test_known_name_decides_level(write, key, expected_map):
    sources = write_tables(write, detection_key=key)
    assert de.evaluate(*sources, where=f"{key}=x").map == expected_map


def test_ambiguous_column_is_rejected_when_read_later(write):
    result = de.evaluate(*write_tables(write, object_key="kind"))
    with pytest.raises(de.InputError, match="may describe the images or the objects"):
        de.evaluate_slices(result, by="kind")
