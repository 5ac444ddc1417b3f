"""Evaluation protocols: their fields, parsers and presets."""
