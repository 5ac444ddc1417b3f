"""The `report` function, which runs the analyses and renders the HTML template."""

import base64
import hashlib
import html
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import jinja2

from detection_eval._utils.files import PathLike
from detection_eval._utils.output_files import OutputType, check_output, write_text
from detection_eval._utils.plot_options import DEFAULT_GALLERY_SIZE
from detection_eval._utils.text_tables import escape_control_characters
from detection_eval._version import __version__
from detection_eval.analysis import compare
from detection_eval.analysis.inputs import (
    list_input_paths,
    resolve_named_results,
    validate_integer,
)
from detection_eval.analysis.tide import ERROR_TYPES
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.evaluation.threshold_sources import ThresholdSource, load_thresholds
from detection_eval.exceptions import InputError, format_count
from detection_eval.protocol.definition import PROTOCOL_FIELDS

from .gallery import describe_images, select_gallery_images
from .provenance import build_equivalent_command, get_dataset_name, remove_absolute_paths
from .view_model import DetectorView

_SCRIPTS = ("state.js", "charts.js", "classes.js", "overlays.js", "gallery.js", "controls.js")
_CHANGED_IMAGE_COUNT = 6
_REPORT_FILE = OutputType.from_signature(
    "a report", r'\s*<!doctype html>(?s:.{,300}?)<meta name="generator" content="detection-eval '
)


@dataclass(frozen=True, repr=False)
class Report:
    """A self-contained HTML page, which a notebook displays inline.

    Attributes
    ----------
    html : str
        The page. It loads no other file and makes no network request.
    warnings : tuple of str
        Warnings about the evaluation, the comparison and the image files.
    """

    html: str
    warnings: tuple[str, ...]

    def save(self, path: PathLike, inputs: Sequence[object] = ()) -> None:
        """Write the page to a file, atomically.

        Parameters
        ----------
        path : path
            Output file, with the suffix .html or .htm.
        inputs : sequence of path, optional
            Input files, which must not be overwritten.

        Raises
        ------
        InputError
            If `path` has another suffix, or holds a file other than an earlier report.
        """
        check_report_output(path)
        write_text(path, self.html, _REPORT_FILE, inputs)

    def __repr__(self) -> str:
        return f"<Report: {len(self.html) / 1e6:.2f} MB of HTML>"

    def _repr_html_(self) -> str:
        style, page = "width:100%;height:50rem;border:0", html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


@document_options(EvaluateOptions)
def report(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    output: PathLike | None = None,
    title: str | None = None,
    score: float | None = None,
    thresholds: ThresholdSource | None = None,
    gallery: int = DEFAULT_GALLERY_SIZE,
    command: str | None = None,
    **options: Unpack[EvaluateOptions],
) -> Report:
    """Create an HTML report with metrics, curves, error types and a gallery of example errors.

    Parameters
    ----------
    truth : path, GroundTruth, Result, list of Result or dict of str to Result
        Ground truth as for `evaluate`, or the result of each detector.
    detections : path, Detections, or a list or dict of them, optional
        Detections of each detector. Omit it if `truth` holds results. Each further detector is
        compared with the first.
    protocol : str or Protocol, optional
        Evaluation protocol. By default, that of the results or of the ground truth's format.
    output : path, optional
        HTML file to write. By default, no file is written.
    title : str, optional
        Page title. By default, the name of the dataset.
    score : float, optional
        Initial confidence threshold of the slider. By default, the one that maximizes F1.
    thresholds : path, Thresholds or dict of str to float, optional
        A score threshold for each class, in place of `score`: a file from `thresholds --save`,
        the result of `thresholds`, or a dict by class name. The page adds the counts at
        these thresholds, and the slider starts at the overall one.
    gallery : int, default 72
        Number of images to include. Their files are read from `images`, or else from the
        dataset's image directory.
    command : str, optional
        Command shown for reproducing the report. By default, it is built from the arguments.
    **options

    Returns
    -------
    Report
        The page and its warnings.

    Raises
    ------
    InputError
        If an input or option is invalid, or `output` holds a file other than an earlier report.

    Examples
    --------
    >>> import detection_eval as de
    >>> ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 60, 60]])
    >>> detections = de.Detections.from_arrays(["a"], ["cat"], [[12, 10, 60, 60]], [0.9])
    >>> "<title>Cats</title>" in report(ground_truth, detections, title="Cats").html
    True
    """
    if output is not None:
        check_report_output(output)
    gallery_size = validate_integer("gallery", gallery)
    threshold_set = load_thresholds(score, thresholds)
    results = resolve_named_results(truth, detections, protocol, options)
    detectors = [
        DetectorView.from_result(name, result, threshold_set, gallery_size)
        for name, result in results.items()
    ]
    first, *others = results.values()
    comparisons = [
        compare(first, other, top=_CHANGED_IMAGE_COUNT) for other in others if first.map is not None
    ]
    image_indices = select_gallery_images(detectors, comparisons, gallery_size)
    images, image_warnings = describe_images(detectors, image_indices, options.get("images"))
    analyses = (*(detector.errors for detector in detectors), *comparisons)
    result_warnings = [text for item in analyses for text in item.warnings]
    warnings = tuple(dict.fromkeys([*result_warnings, *image_warnings]))
    inputs = list_input_paths(truth, detections, {**options, "thresholds": thresholds})
    command_options = {**options, "title": title, "score": score, "thresholds": thresholds}
    if gallery_size != DEFAULT_GALLERY_SIZE:
        command_options["gallery"] = gallery_size
    command = command or build_equivalent_command(truth, detections, first, command_options)
    selection = first.selection
    class_names = {*first.classes, *selection.exclude_classes, *chain(*selection.class_map)}
    redact = partial(remove_absolute_paths, inputs=inputs, class_names=class_names)
    text = _render_page(
        title=redact(str(title)) if title else get_dataset_name(first.evidence.truth),
        result=first,
        selection=redact(selection.describe()),
        detectors=detectors,
        comparisons=comparisons,
        warnings=list(map(redact, warnings)),
        command=redact(command),
        data={
            "classes": list(map(escape_control_characters, first.classes)),
            "errorTypes": list(ERROR_TYPES),
            "detectors": [detector.to_dict() for detector in detectors],
            "images": images,
        },
    )
    page = Report(text, warnings)
    if output is not None:
        page.save(output, inputs)
    return page


def check_report_output(path: PathLike) -> None:
    """Raise `InputError` unless a report may be written to `path`."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report's output (--output) must end in .html")
    check_output(path, _REPORT_FILE)


def _render_page(**context: Any) -> str:
    assets = files(__package__) / "assets"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (assets / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "escape_controls": lambda value: escape_control_characters(str(value)),
        "format_count": format_count,
        "format_number": lambda value, spec=".4f": (
            "\N{EN DASH}" if value is None else format(value, spec)
        ),
    }
    script = "\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS)
    return environment.get_template("page.html").render(
        script=script,
        # The Content-Security-Policy allows only this script, whatever user text contains.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        error_types=ERROR_TYPES,
        protocol_fields=list(PROTOCOL_FIELDS),
        **context,
    )
