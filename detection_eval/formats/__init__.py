"""File formats: detection, readers and writers."""
