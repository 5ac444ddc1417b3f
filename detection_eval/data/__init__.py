"""Ground-truth and detection tables, and their alignment."""
