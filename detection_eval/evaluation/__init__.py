"""The pipeline from input options to a `Result`."""
