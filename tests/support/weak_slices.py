"""Synthetic datasets with attributes, and a detector that is weak on a planted slice."""

from dataclasses import dataclass, replace

import numpy as np

import detection_eval as de
from detection_eval.data.attributes import Attribute

IMAGE_VALUES = {
    "weather": ("rain", "fog", "snow", "clear"),
    "time": ("night", "dusk", "day"),
    "camera": ("rear", "side", "front"),
}
PAIR = frozendict(weather="rain", time="night")
RECALL, JITTER, BACKGROUND_RATE, BACKGROUND_LOGIT = 0.85, 0.05, 1.0, -1.0


@dataclass(frozen=True)
class Scenario:
    planted: frozendict = frozendict()
    """The slice in which the next four fields apply."""
    recall: float = RECALL
    jitter: float = JITTER
    background_rate: float = BACKGROUND_RATE
    """False positives per image. There are another 0.3 per object."""
    background_logit: float = BACKGROUND_LOGIT
    """The mean logit of their scores. That of true positives is 0 to 2, by class."""
    keys: tuple = tuple(IMAGE_VALUES)
    frequency_ratio: float = 1
    """How much more frequent each value of an attribute is than the previous one."""
    is_confounded: bool = False
    """Whether `weather` changes the class mix, and `time` the object count."""
    failure_rate: float = 0
    """The ratio of images in which every object is missed."""
    image_count: int = 600
    class_count: int = 10
    protocol: str = "coco"


OBJECT_KEYS = ("weather", "time", "occluded")
SCENARIOS = {
    "Pair, recall 50%": Scenario(PAIR, recall=0.5),
    "Pair, recall 60%": Scenario(PAIR, recall=0.6),
    "Pair, recall 70%": Scenario(PAIR, recall=0.7),
    "Pair, 3 more false positives per image": Scenario(PAIR, background_rate=4),
    "Pair, 6 more false positives per image": Scenario(PAIR, background_rate=7),
    "Pair, 3 high-scoring false positives per image": Scenario(
        PAIR, background_rate=3, background_logit=1
    ),
    "Pair, twice the localization error": Scenario(PAIR, jitter=0.1),
    "Pair, recall 50%, 80 classes": Scenario(PAIR, recall=0.5, class_count=80),
    "Pair, recall 50%, VOC2007 protocol": Scenario(PAIR, recall=0.5, protocol="voc2007"),
    "Pair, recall 50%, confounded": Scenario(PAIR, recall=0.5, is_confounded=True),
    "Rare pair (16 images), recall 50%": Scenario(PAIR, recall=0.5, frequency_ratio=1.5),
    "Rare pair (16 images), recall 20%": Scenario(PAIR, recall=0.2, frequency_ratio=1.5),
    "Frequent pair (118 images), recall 50%": Scenario(PAIR, recall=0.5, frequency_ratio=1 / 1.5),
    "Single value, recall 65%": Scenario(frozendict(weather="rain"), recall=0.65),
    "Object value, recall 65%": Scenario(frozendict(occluded=True), recall=0.65, keys=OBJECT_KEYS),
    "Object and image value, recall 50%": Scenario(
        frozendict(time="night", occluded=True), recall=0.5, keys=OBJECT_KEYS
    ),
    "None": Scenario(),
    "None, confounded": Scenario(is_confounded=True),
    "None, confounded, 80 classes, object attribute": Scenario(
        is_confounded=True, class_count=80, keys=OBJECT_KEYS
    ),
    "None, rare values, 10% of images fail": Scenario(frequency_ratio=2.5, failure_rate=0.1),
    "None, rare values, 80% of images fail": Scenario(frequency_ratio=2.5, failure_rate=0.8),
    "None, 60 images": Scenario(image_count=60),
}


def create_tables(rng, scenario):
    """Return ground truth with attributes, and detections. Later classes have lower scores."""
    image_count, class_count = scenario.image_count, scenario.class_count
    by_image = {}
    for key, values in IMAGE_VALUES.items():
        weights = float(scenario.frequency_ratio) ** np.arange(len(values))
        by_image[key] = rng.choice(values, image_count, p=weights / weights.sum())
    mean_counts = np.full(image_count, 3.0)
    if scenario.is_confounded:
        mean_counts = np.select([by_image["time"] == "day", by_image["time"] == "dusk"], [8, 1], 3)
    image = np.repeat(np.arange(image_count), rng.poisson(mean_counts))
    by_object = {key: values[image] for key, values in by_image.items()}
    # Occlusion is correlated within an image.
    by_object["occluded"] = rng.random(len(image)) < rng.beta(1, 3, image_count)[image]
    weights = 1 / np.arange(1, class_count + 1)
    labels = rng.choice(class_count, len(image), p=weights / weights.sum())
    if scenario.is_confounded:
        labels = np.where(by_object["weather"] == "fog", class_count - 1 - labels, labels)
    boxes = create_boxes(rng, len(image))
    names = [f"class{label}" for label in range(class_count)]
    ground_truth = de.GroundTruth.from_arrays(
        image, labels, boxes, image_ids=range(image_count), names=names
    )
    image_ids = list(ground_truth.images.ids)
    image_attributes = frozendict(
        (key, Attribute.from_values(values[image_ids])) for key, values in by_image.items()
    )
    ground_truth = replace(
        ground_truth,
        images=replace(ground_truth.images, attributes=image_attributes),
        attributes=frozendict(occluded=Attribute.from_values(by_object["occluded"])),
    )

    def select_planted(columns, inside, outside):
        is_inside = np.ones(len(columns["time"]), bool)
        for key, value in scenario.planted.items():
            is_inside &= columns.get(key) == value
        return np.where(is_inside, inside, outside)

    is_detected = rng.random(len(image)) < select_planted(by_object, scenario.recall, RECALL)
    is_detected &= (rng.random(image_count) >= scenario.failure_rate)[image]
    jitter = select_planted(by_object, scenario.jitter, JITTER)[:, None]
    offsets = np.clip(rng.normal(0, jitter, boxes.shape), -0.45, 0.45)
    jittered = boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * offsets
    rates = select_planted(by_image, scenario.background_rate, BACKGROUND_RATE)
    background_images = np.repeat(np.arange(image_count), rng.poisson(rates))
    background_labels = rng.integers(0, class_count, len(background_images))
    is_repeated = rng.random(len(image)) < 0.3
    false_positive_count = len(background_images) + is_repeated.sum()
    mean_logits = 2 - 2 * labels[is_detected] / class_count
    background_logits = select_planted(by_image, scenario.background_logit, BACKGROUND_LOGIT)
    repeated_logits = np.full(is_repeated.sum(), BACKGROUND_LOGIT)
    logits = rng.normal([*mean_logits, *repeated_logits, *background_logits[background_images]])
    detections = de.Detections.from_arrays(
        np.concatenate([image[is_detected], image[is_repeated], background_images]),
        np.concatenate([labels[is_detected], labels[is_repeated], background_labels]),
        np.vstack([jittered[is_detected], create_boxes(rng, false_positive_count)]),
        1 / (1 + np.exp(-logits)),
        names=names,
    )
    return ground_truth, detections


def create_boxes(rng, count):
    corners = rng.uniform(0, 500, (count, 2))
    return np.hstack([corners, corners + rng.uniform(20, 200, (count, 2))])


def search_scenario(rng, scenario):
    """Return the attributes of the slices that one trial reports."""
    tables = create_tables(rng, scenario)
    weak = de.find_weak_slices(*tables, scenario.protocol, search=scenario.keys, resamples=20)
    return [dict(each.attributes) for each in weak.slices]


def simulate_searches(scenario, trial_count, seed):
    """Return the ratio of trials with the planted slice first, and with any other slice."""
    rng, planted = np.random.default_rng(seed), dict(scenario.planted)
    reports = [search_scenario(rng, scenario) for _ in range(trial_count)]
    return (
        np.mean([report[:1] == [planted] for report in reports]),
        np.mean([any(each != planted for each in report) for report in reports]),
    )


def measure_map_drop(scenario):
    """Measure the mAP that the weakness costs, on a large dataset with every row in the slice."""
    weak = replace(scenario, planted=frozendict(), image_count=10_000)
    normal = replace(weak, recall=RECALL, jitter=JITTER, background_rate=BACKGROUND_RATE)
    normal_map, weak_map = (
        de.evaluate(*create_tables(np.random.default_rng(0), each), scenario.protocol).map
        for each in (replace(normal, background_logit=BACKGROUND_LOGIT), weak)
    )
    return normal_map - weak_map
