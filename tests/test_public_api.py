"""The documented public names, written out literally, so that renaming any of them fails a test."""

import ast
import inspect
import json
import pickle
import re
from annotationlib import Format
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from matplotlib.figure import Figure

import detection_eval as de
from detection_eval import plots

from .conftest import ROOT, SHAPES

CAREFUL, EAGER = SHAPES / "results/careful", SHAPES / "results/eager"
BOX = [10, 10, 50, 50]
SHAPE_ARGUMENTS = {
    "polygons": ("polygon", [[10, 10, 50, 10, 50, 50]]),
    "rotated_boxes": ("polygon", [[30, 30, 20, 10, 0.5]]),
    "masks": ("mask", np.ones((1, 60, 60), bool)),
    "keypoints": ("keypoints", np.tile([20, 30, 2], (1, 17, 1))),
}


def assert_contains(container, names):
    assert [name for name in names.split() if name not in container] == []


def assert_attributes(instance, names):
    assert_contains(dir(instance), names)


def assert_parameters(function, positional, keywords=""):
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    assert list(parameters)[: len(positional.split())] == positional.split()
    assert_contains(parameters, keywords)


def create_tables(**shapes):
    return (
        de.GroundTruth.from_arrays(["a"], ["cat"], [BOX], image_sizes={"a": (60, 60)}, **shapes),
        de.Detections.from_arrays(["a"], ["cat"], [BOX], [0.9], **shapes),
    )


@pytest.fixture(scope="module")
def result():
    return de.evaluate(SHAPES, EAGER, "voc2012")


def test_package_exports():
    names = """evaluate read_ground_truth read_detections average_precision convert run report
        explain thresholds errors compare interval check GroundTruth Detections Protocol Result
        Evaluator InputError"""
    assert_contains(de.__all__, names)
    assert all(callable(getattr(de, name)) for name in names.split())
    assert issubclass(de.InputError, ValueError)


def test_project_entry_points():
    project = (ROOT / "pyproject.toml").read_text()
    assert_contains(re.findall(r"(?m)^([\w-]+) = ", project), "detection-eval dask benchmark")
    paths = """scripts/demo.py scripts/run_tests.py scripts/benchmark.py
        scripts/calibrate_compare.py examples/train_shapes.py"""
    assert [path for path in paths.split() if not (ROOT / path).is_file()] == []


SIGNATURES = {
    "evaluate": ("truth detections protocol", "cluster"),
    "read_ground_truth": ("source", "format box_format names split geometry images"),
    "read_detections": ("source truth", "format box_format names geometry images"),
    "average_precision": ("precision recall scheme", ""),
    "convert": ("truth detections", "output to geometry"),
    "run": ("config", ""),
    "report": ("truth detections protocol", "output title score gallery"),
    "explain": ("truth detections protocol", "to to_set target"),
    "thresholds": ("truth detections protocol", "score min_precision min_recall"),
    "errors": ("truth detections protocol", "score background_iou top"),
    "compare": ("truth a b protocol", "confidence resamples seed top"),
    "interval": ("truth detections protocol", "confidence resamples seed"),
    "check": ("truth detections protocol", ""),
    "GroundTruth.from_arrays": (
        "images labels boxes",
        "box_format names image_ids image_sizes difficult crowd area",
    ),
    "Detections.from_arrays": ("images labels boxes scores", "box_format names"),
    "Detections.take": ("self rows", ""),
    "Result.curve": ("self name iou", ""),
    "Result.to_floats": ("self prefix", "per_class"),
    "Evaluator": ("protocol", "truth dataset_size sync"),
    "Evaluator.update": ("self preds targets", ""),
    "Evaluator.merge": ("self other", ""),
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_function_parameters(name):
    assert_parameters(attrgetter(name)(de), *SIGNATURES[name])


@pytest.mark.parametrize(
    ("module", "name", "parameters", "members"),
    [
        ("lightning", "EvaluationCallback", "protocol per_class", "results"),
        ("huggingface", "TrainerMetrics", "processor protocol per_class", "results update"),
    ],
)
def test_adapter_names(module, name, parameters, members):
    """Parses the source, because importing an adapter requires its framework."""
    source = Path(find_spec(f"detection_eval.training.{module}").origin).read_text()
    [adapter] = [node for node in ast.parse(source).body if getattr(node, "name", "") == name]
    methods = {node.name: node for node in adapter.body if isinstance(node, ast.FunctionDef)}
    arguments = methods["__init__"].args
    assert_contains([node.arg for node in arguments.args + arguments.kwonlyargs], parameters)
    attributes = [node.attr for node in ast.walk(adapter) if isinstance(node, ast.Attribute)]
    assert_contains([*methods, *attributes], members)


def test_input_keywords(write):
    directory = write({"gt/a.txt": "0 10 10 40 40\n", "pred/a.txt": "0 0.9 30 30 40 40\n"})
    text_result = de.evaluate(
        directory / "gt",
        directory / "pred",
        protocol="coco",
        format="text",
        gt_format="text",
        box_format="cxcywh",
        gt_box_format="xywh",
        names=["cat"],
        gt_names=["cat"],
    )
    assert text_result.ap == {"cat": pytest.approx(1)}
    assert de.evaluate(SHAPES, EAGER, split="test", images=SHAPES / "JPEGImages").split == "test"


def test_table_members():
    ground_truth, detections = create_tables()
    assert_attributes(ground_truth, "take shapes image label boxes difficult")
    assert_attributes(detections, "take shapes image label boxes score")
    assert (list(ground_truth.images.ids), list(ground_truth.classes.names)) == (["a"], ["cat"])
    assert repr(detections).startswith("<Detections: 1 box")


@pytest.mark.parametrize("keyword", SHAPE_ARGUMENTS)
def test_shape_keywords_and_batch_keys(keyword):
    geometry, values = SHAPE_ARGUMENTS[keyword]
    ground_truth, _ = create_tables(**{keyword: values})
    assert ground_truth.shapes.kind == geometry
    assert_attributes(ground_truth.shapes, "boxes take join outlines")
    target = {"boxes": [BOX], "labels": [0], keyword: values}
    evaluator = de.Evaluator("coco", geometry=geometry)
    evaluator.update([target | {"scores": [0.9]}], [target])
    assert evaluator.compute().map == pytest.approx(1)


def test_evaluator_members_and_batch_keys():
    evaluator = de.Evaluator("coco", box_format="xyxy", gt_box_format="xywh", names=["cat"])
    prediction = {"boxes": [BOX], "labels": [0], "scores": [0.9], "image_id": 7}
    target = {
        "boxes": [[10, 10, 40, 40], [100, 10, 40, 40], [200, 10, 40, 40]],
        "labels": [0, 0, 0],
        "image_id": 7,
        "iscrowd": [0, 1, 0],
        "difficult": [0, 0, 1],
        "area": [900, 1600, 1600],
    }
    for _ in range(2):  # A repeated image_id counts once.
        evaluator.update(preds=[prediction], targets=[target])
    computed = pickle.loads(pickle.dumps(evaluator)).compute()
    assert (computed.images, computed.per_class["cat"].objects) == (1, 1)
    assert computed.metrics["map_small"] == pytest.approx(1)
    assert_contains(computed.to_floats(prefix="val_", per_class=True), "val_map val_ap/cat")
    assert_attributes(evaluator, "compute_all reset merge")


PROTOCOL_VALUES = {
    "scheme": "approximated all-point 11-point 101-point trapezoid trapezoid-ramp",
    "grid": "multiplied divided",
    "geometry": "box polygon mask keypoints",
    "matcher": "best free",
    "iou_ties": "first last",
    "ties": "input image grouped",
    "difficult": "ignore ignore-once count",
    "crowd": "difficult region group count",
    "ignored_objects": "compete lose-ties if-no-overlap if-unmatched",
    "cap_per": "class image",
    "range_ends": "closed half-open",
    "size_from": "area box",
    "empty_shapes": "keep drop drop-detections",
    "empty_classes": "skip zero zero-if-detected",
}
PROTOCOL_FIELDS = f"""name iou sigmas min_score max_detections size_ranges inclusive_pixels
    strict_iou single_precision federated class_agnostic {" ".join(PROTOCOL_VALUES)}"""


@pytest.mark.parametrize("field", PROTOCOL_VALUES)
def test_protocol_values(field):
    for value in PROTOCOL_VALUES[field].split():
        assert getattr(de.Protocol(**{field: value}), field) == value


def test_protocol_members_aliases_and_presets():
    assert_parameters(de.Protocol, "name", PROTOCOL_FIELDS)
    assert_attributes(de.Protocol(), f"preset replace describe {PROTOCOL_FIELDS}")
    aliases = {"bbox": "box", "rotated": "polygon", "obb": "polygon"}
    aliases |= {"segm": "mask", "pose": "keypoints"}
    assert {alias: de.Protocol(geometry=alias).geometry for alias in aliases} == aliases
    for name in ("voc2007", "voc2012", "coco", "lvis", "open-images", "dota", "ultralytics"):
        assert de.Protocol.preset(name).name == name


@pytest.mark.parametrize(
    "name",
    [
        "py-faster-rcnn",
        "mmdet",
        "mmdet-eval-map",
        "darknet",
        "tensorflow-pascal",
        "ultralytics-8.4.36",
        "ultralytics-8.4.175",
    ],
)
def test_evaluator_names(name):
    assert de.explain(*create_tables(), "voc2012", to=name).to_dict()["to"]["name"] == name


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("format", "voc devkit text coco yolo csv parquet cvat labelme label-studio kitti dota"),
        ("format", "open-images"),
        ("box_format", "xyxy xywh cxcywh rel-xyxy rel-xywh rel-cxcywh"),
    ],
)
def test_format_names(keyword, values):
    with pytest.raises(de.InputError) as error:
        de.read_detections(EAGER, **{keyword: "unknown"})
    assert_contains(re.findall(r"[\w-]+", str(error.value)), values)


@pytest.mark.parametrize(
    "header",
    [
        "image,class,xmin,ymin,xmax,ymax",
        "filename,label,x1,y1,x2,y2",
        "image_id,category,x0,y0,x1,y1",
        "image,class,left,top,right,bottom",
    ],
)
def test_column_aliases(write, header):
    path = write({"boxes.csv": f"{header}\na,cat,10,10,50,50\n"}) / "boxes.csv"
    assert de.read_ground_truth(path).boxes.tolist() == [BOX]


def test_result_members(result):
    assert_attributes(
        result,
        """map ap ar schemes metrics ap_by_scheme ap_by_threshold classes per_class protocol split
        images warnings evidence to_dict to_floats to_csv to_markdown to_latex to_pandas
        selection""",
    )
    assert_attributes(result.per_class["circle"], "tp fp fn precision recall f1")
    assert result.curve("circle", iou=0.5)._fields == ("precision", "recall", "score")
    assert_attributes(result.outcomes(), "overlap")


def test_metric_names_follow_protocol():
    overrides = {"max_detections": [5], "size_ranges": {"tiny": (0, 64)}}
    metrics = de.evaluate(*create_tables(), "coco", **overrides).metrics
    assert_contains(metrics, "mar_5 map_tiny mar_tiny")


def test_lvis_metric_names(write):
    image = {"id": 1, "neg_category_ids": [], "not_exhaustive_category_ids": []}
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": BOX}
    categories = [{"id": n, "name": key, "frequency": key} for n, key in enumerate("rcf", 1)]
    dataset = {"images": [image], "annotations": [annotation], "categories": categories}
    files = {"gt.json": dataset, "pred.json": [annotation | {"score": 0.9}]}
    directory = write({name: json.dumps(content) for name, content in files.items()})
    metrics = de.evaluate(directory / "gt.json", directory / "pred.json", "lvis").metrics
    assert_contains(metrics, "map_rare map_common map_frequent")


def test_analysis_members(result):
    thresholds, errors = de.thresholds(result), de.errors(result)
    comparison, interval = de.compare(result, result, resamples=20), de.interval(result)
    explanation = de.explain(result, to="coco", to_set={"iou": 0.75})
    for analysis in (thresholds, errors, comparison, interval, explanation, de.check(result)):
        assert_attributes(analysis, "to_dict warnings")
    assert_attributes(thresholds.per_class["circle"], "tp")
    for curve in (thresholds.curves["circle"], thresholds.overall_curve):
        assert_attributes(curve, "score precision recall f1")
        assert_attributes(curve.at(0.5), "precision recall f1")
    assert_attributes(errors.types["duplicate"], "errors")
    assert_attributes(errors.confusion, "matrix")
    assert len(comparison.interval) == len(interval.interval) == 2
    assert explanation.steps[0].field == "iou"


def test_outcome_table_columns(result):
    columns = de.errors(result).to_arrow().to_pydict()
    names = "id kind image class score xmin ymin xmax ymax outcome error partner partner_class iou"
    assert list(columns) == names.split()
    assert set(columns["kind"]) == {"detection", "object"}
    assert set(columns["outcome"]) == {"TP", "FP", "FN", "ignored"}


def test_thresholds_file_keys(cli, tmp_path):
    assert cli("thresholds", SHAPES, EAGER, "--save", tmp_path / "saved.yaml").status == 0
    saved = yaml.safe_load((tmp_path / "saved.yaml").read_text())
    assert_contains(saved, "version goal iou overall classes")


def get_finding_levels(*sources, **options):
    findings = de.check(*sources, **options).findings
    return {finding.kind: finding.level for finding in findings}


def test_annotation_finding_names():
    objects = [("cat", BOX), ("cat", BOX), ("dog", BOX), ("Cats", [5, 5, 5, 9])]
    objects += [("persom", [80, 80, 900, 900])]
    objects += [("person", [100 + 4 * index, 0, 103 + 4 * index, 9]) for index in range(60)]
    ground_truth = de.GroundTruth.from_arrays(
        ["a"] * (len(objects) - 1) + ["b"],
        *zip(*objects, strict=True),
        image_sizes=dict.fromkeys("ab", (400, 400)),
    )
    boxes = [BOX, BOX, [5, 5, 5, 9], [500, 500, 600, 600]]
    detections = de.Detections.from_arrays(["a"] * 4, ["cat"] * 3 + ["bird"], boxes, [0.9] * 4)
    levels = get_finding_levels(ground_truth, detections)
    assert_contains(
        levels,
        """duplicate-objects empty-objects outside-objects similar-names duplicate-detections
        undetected-images conflicting-objects misspelt-names empty-detections outside-detections
        unlabelled-classes undetected-classes""",
    )
    assert set(levels.values()) == {"problem", "note"}


def test_missing_file_finding_names(write):
    row = "cat 10 10 60 60"
    root = write({"labels/a.txt": row, "labels/b.txt": row, "jpg/a.jpg": "", "jpg/c.jpg": ""})
    levels = get_finding_levels(root / "labels", images=root / "jpg")
    assert_contains(levels, "missing-images missing-labels")


@pytest.mark.parametrize(
    ("name", "transform_boxes", "label_offset"),
    [
        ("wrong-layout", lambda boxes: np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), 0),
        ("wrong-axes", lambda boxes: boxes[:, [1, 0, 3, 2]], 0),
        ("wrong-scale", lambda boxes: boxes * 2, 0),
        ("wrong-classes", lambda boxes: boxes, 1),
    ],
)
def test_mismatch_finding_names(name, transform_boxes, label_offset):
    rng, images = np.random.default_rng(0), np.arange(200)
    corners, labels = rng.uniform(60, 200, (200, 2)), images % 4
    boxes = np.hstack([corners, corners + rng.uniform(20, 50, (200, 2))])
    ground_truth = de.GroundTruth.from_arrays(
        images, labels, boxes, image_sizes=dict.fromkeys(range(200), (320, 320))
    )
    detections = de.Detections.from_arrays(
        images, (labels + label_offset) % 4, transform_boxes(boxes), rng.random(200)
    )
    assert name in get_finding_levels(ground_truth, detections)


PLOT_SIGNATURES = {
    "pr_curves": ("results ax", "classes iou"),
    "schemes": ("result ax", "name iou"),
    "score_curves": ("thresholds ax", "name"),
    "ap_by_class": ("results ax", "most"),
    "ap_by_iou": ("results ax", "classes"),
    "confusion": ("errors ax", "most"),
    "error_costs": ("errors ax", ""),
    "explanation": ("explained ax", ""),
    "comparison": ("compared ax", "names most"),
    "save": ("truth detections protocol", "output kinds file_type classes score to dpi"),
}


@pytest.mark.parametrize("name", PLOT_SIGNATURES)
def test_plot_parameters(name):
    assert_parameters(getattr(plots, name), *PLOT_SIGNATURES[name])


def test_plot_draws_on_given_axes(result):
    axes = Figure().subplots()
    plots.pr_curves(result, axes)
    assert axes.lines


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"kinds": ["unknown"]}, "pr schemes score ap iou confusion errors explain compare"),
        ({"file_type": "unknown"}, "png svg pdf"),
    ],
)
def test_plot_choices(result, tmp_path, options, values):
    with pytest.raises(de.InputError) as error:
        plots.save(result, output=tmp_path / "plots", **options)
    assert_contains(re.findall(r"\w+", str(error.value)), values)


def test_report_members(result):
    report = de.report(result, title="Title", score=0.5, gallery=0, images=SHAPES / "JPEGImages")
    assert type(report).__name__ == "Report"
    assert_attributes(report, "html warnings")
    assert_parameters(report.save, "path")


@pytest.mark.parametrize(("to", "suffix"), [("voc", ""), ("coco", ".json"), ("csv", ".csv")])
def test_conversion_file_names(tmp_path, to, suffix):
    conversion = de.convert(*create_tables(), output=tmp_path, to=to)
    assert_attributes(conversion, "ground_truth warnings")
    names = [path.name for path in tmp_path.iterdir()]
    assert_contains(names, f"ground_truth{suffix} detections{suffix}")


def test_parquet_names(tmp_path):
    ground_truth = de.GroundTruth.from_arrays(
        ["a"], ["cat"], [BOX], difficult=[1], crowd=[1], area=[9], image_sizes={"a": (60, 60)}
    )
    de.convert(ground_truth, create_tables()[1], output=tmp_path, to="parquet")
    schema = pq.read_schema(tmp_path / "ground_truth/part-00000.parquet")
    assert_contains(schema.names, "image class xmin ymin xmax ymax difficult crowd area")
    assert "score" in pq.read_schema(tmp_path / "detections/part-00000.parquet").names
    images = pq.read_schema(tmp_path / "ground_truth/_images.parquet")
    assert_contains(images.names, "image is_integer width height")
    de.convert(SHAPES, output=tmp_path / "shapes", to="parquet", images=SHAPES / "JPEGImages")
    assert "file" in pq.read_schema(next((tmp_path / "shapes").rglob("_images.parquet"))).names
    metadata = json.loads(images.metadata[b"detection_eval"])
    assert_contains(
        metadata,
        """version kind part_rows columns shapes box_format classes complete text_order pairs
        class_groups split default_protocol""",
    )
    assert_contains(metadata["classes"], "names ids numbering")


@pytest.mark.parametrize(
    ("keyword", "columns"),
    [("polygons", "polygon"), ("masks", "mask mask_width mask_height"), ("keypoints", "keypoints")],
)
def test_parquet_shape_columns(tmp_path, keyword, columns):
    ground_truth, _ = create_tables(**{keyword: SHAPE_ARGUMENTS[keyword][1]})
    de.convert(ground_truth, output=tmp_path, to="parquet")
    assert_contains(pq.read_schema(next(tmp_path.rglob("part-00000.parquet"))).names, columns)


def test_config_keys_and_run_members(write):
    config = {
        "ground_truth": str(SHAPES),
        "detections": {"eager": {"path": str(EAGER), "format": "devkit"}},
        "protocols": {"strict": {"base": "voc2012", "iou": 0.75}},
        "schemes": ["11-point"],
        "per_class": True,
        "analyses": {"thresholds": {"min_recall": 0.1, "save": "thresholds.json"}},
    }
    run = de.run(write({"run.yaml": yaml.safe_dump(config)}) / "run.yaml")
    assert isinstance(run["eager", "strict"], de.Result)
    assert (run.rows[0].detector, run.rows[0].protocol) == ("eager", "strict")
    assert_attributes(run.rows[0].schemes["11-point"], "map")
    assert_attributes(run.analyses[0], "analysis detectors result")


@pytest.mark.parametrize(
    ("config", "keys"),
    [
        ({"unknown": 1}, "report plots cluster split images"),
        ({"unknown": 1}, "format box_format names gt_format gt_box_format gt_names"),
        ({"detections": {"a": {"path": str(EAGER), "unknown": 1}}}, "format box_format names"),
        ({"analyses": ["unknown"]}, "explain thresholds errors compare interval check"),
        ({"report": {"output": "a.html", "unknown": 1}}, "title score gallery"),
        ({"plots": {"output": "plots", "unknown": 1}}, "kinds file_type classes score to dpi"),
    ],
)
def test_config_key_choices(write, config, keys):
    config = {"ground_truth": str(SHAPES), "detections": str(EAGER)} | config
    with pytest.raises(de.InputError) as error:
        de.run(write({"run.yaml": yaml.safe_dump(config)}) / "run.yaml")
    assert_contains(re.findall(r"\w+", str(error.value)), keys)


INPUT_OPTIONS = """--split --format --gt-format --box-format --gt-box-format --names --gt-names
    --images --geometry -o"""
PROTOCOL_OPTIONS = f"{INPUT_OPTIONS} --protocol --iou --scheme --set"
SHARED_OPTIONS = f"{PROTOCOL_OPTIONS} --json --csv --markdown --latex --percent"
COMMAND_OPTIONS = {
    "evaluate": f"{SHARED_OPTIONS} --cluster --fail-under --score --thresholds",
    "explain": f"{SHARED_OPTIONS} --from --to --to-set --target",
    "thresholds": f"{SHARED_OPTIONS} --score --min-precision --min-recall --save",
    "errors": f"{SHARED_OPTIONS} --score --background-iou --top --save",
    "compare": f"{SHARED_OPTIONS} --confidence --resamples --seed --top",
    "interval": f"{SHARED_OPTIONS} --confidence --resamples --seed",
    "check": SHARED_OPTIONS,
    "report": f"{PROTOCOL_OPTIONS} --title --score --gallery",
    "plot": f"{PROTOCOL_OPTIONS} --kind --file-type --class --score --to --dpi",
    "convert": f"{INPUT_OPTIONS} --to",
    "run": "--json --csv --markdown -o",
    "protocols": "--help",
}


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options(cli, command):
    run = cli(command, "--help")
    assert run.status == 0
    declarations = " ".join(re.findall(r"(?m)^  (-\S+(?: -\S+)*)", run.out))
    assert_contains(re.findall(r"[\w-]+", declarations), COMMAND_OPTIONS[command])


def test_exit_statuses(cli):
    options = [("--fail-under", 0.1), ("--fail-under", 0.99), ("--protocol", "unknown")]
    assert [cli("evaluate", SHAPES, EAGER, *pair).status for pair in options] == [0, 1, 2]


ERROR_TYPES = "class localisation both duplicate background missed false_positives false_negatives"
JSON_KEYS = {
    ("evaluate",): {
        "": "protocol map ap schemes metrics classes split images detections warnings",
        "protocol": PROTOCOL_FIELDS,
        "schemes": "approximated 11-point all-point",
        "metrics": """map map_50 map_75 map_small map_medium map_large mar_1 mar_10 mar_100
            mar_small mar_medium mar_large""",
        "classes circle": "objects tp fp fn precision recall f1 ap ar schemes",
    },
    ("thresholds",): {
        "": "protocol goal iou overall classes unreachable warnings",
        "overall": "threshold precision recall f1 tp fp fn",
        "classes circle": "threshold precision recall f1 tp fp fn",
    },
    ("errors",): {
        "": "protocol iou map types classes score confusion worst_images warnings",
        "types": ERROR_TYPES,
        "types class": "count cost",
        "classes circle": ERROR_TYPES,
        "confusion": "labels matrix",
        "worst_images 0": "image tp fp fn",
    },
    ("compare", EAGER): {
        "": """protocol map_a map_b difference better verdict classes changed_images interval
            confidence resamples seed warnings""",
        "classes circle": "ap_a ap_b difference interval",
        "changed_images 0": "image errors_a errors_b",
    },
    ("interval",): {
        "": "protocol map classes interval confidence resamples seed warnings",
        "classes circle": "ap interval",
    },
    ("explain", "--to", "coco"): {
        "": "from to map_from map_to gap steps warnings",
        "steps 0": "field delta meaning from to",
    },
    ("explain", "--target", "0.6248"): {
        "": "from map_from target digits matches nearest tools tried warnings",
        "matches 0": "map changes meaning",
    },
    ("check",): {"": "passed images objects detections findings warnings"},
}


@pytest.mark.parametrize("arguments", JSON_KEYS, ids=lambda arguments: arguments[0])
def test_json_keys(cli, arguments):
    document = cli(arguments[0], SHAPES, CAREFUL, *arguments[1:], "--json").json
    for path, keys in JSON_KEYS[arguments].items():
        node = document
        for key in path.split():
            node = node[int(key) if key.isdigit() else key]
        assert_contains(node, keys)
