"""Read attributes back as plain lists."""

from detection_eval.data.attribute_columns import ALL_KEYS
from detection_eval.formats.reading import read_ground_truth


def list_attributes(owner):
    """Map each attribute key of a table or an image catalog to its value in every row."""
    return {key: attribute.to_list() for key, attribute in owner.attributes.items()}


def read_attributes(source, **options):
    """Return the image attributes and the object attributes of a ground truth."""
    ground_truth = read_ground_truth(source, attribute_keys=ALL_KEYS, **options)
    return list_attributes(ground_truth.images), list_attributes(ground_truth)
