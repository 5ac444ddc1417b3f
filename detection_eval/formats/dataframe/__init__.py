"""Tables with one row per box: pandas, Polars and Arrow, and the base of CSV and Parquet."""

from detection_eval.formats.base import Confidence, Format, Trait

lazy from . import reader

# This is not a file format, so it is not in `FORMATS`.
FORMAT = Format(
    name="dataframe",
    suffixes=(),
    detect=lambda sample: Confidence.NONE,
    read_ground_truth=lambda source, options: reader.read_ground_truth(source, options),
    read_detections=lambda source, options: reader.read_detections(source, options),
    traits=Trait.TABULAR,
)
