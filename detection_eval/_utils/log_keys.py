"""Metric keys that experiment trackers accept. MLflow has the strictest rule."""

import re
from collections import Counter
from collections.abc import Iterable
lazy import hashlib

# MLflow allows word characters, periods, hyphens, spaces and slashes, and colons except on
# Windows. A key must also equal its normalized path, which excludes empty and dot-only segments.
_INVALID_CHARACTERS = re.compile(r"[^\w.\- /]")
_MAX_KEY_LENGTH = 250  # MLflow's limit.
# The adapters append `/dataloader_idx_N`, and the Hugging Face Trainer prepends `eval_<dataset>_`.
_RESERVED_LENGTH = 50
_DIGEST_LENGTH = 8


def create_log_keys(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct, valid key. A valid name is its own key.

    >>> create_log_keys(["ap/traffic light", "ap/beef_(food)"])
    {'ap/traffic light': 'ap/traffic light', 'ap/beef_(food)': 'ap/beef__food_'}
    """
    keys = {name: _sanitize_name(name) for name in names}
    counts = Counter(keys.values())
    max_length = _MAX_KEY_LENGTH - _RESERVED_LENGTH
    for name, key in keys.items():
        if len(key) > max_length or (counts[key] > 1 and key != name):
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]
            keys[name] = f"{key[: max_length - _DIGEST_LENGTH - 1]}_{digest}"
    return keys


def _sanitize_name(name: str) -> str:
    segments = _INVALID_CHARACTERS.sub("_", name).split("/")
    return "/".join(segment if segment.strip(".") else f"_{segment}" for segment in segments)
