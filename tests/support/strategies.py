"""Hypothesis settings and strategies shared by the property tests."""

import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

DETERMINISTIC = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)

INVALID_TOKENS = [
    *b'nan -1 - 0 1e999 1e300 null true " "" "x" [] {} , ; # <'.split(),
    *[b"", b" ", b"\n", b"\0", b"\xff", b"9" * 40, "²".encode()],
]


@st.composite
def mutate_bytes(draw, content):
    """`content` with one token replaced, inserted or repeated, or with its end truncated."""
    spans = [match.span() for match in re.finditer(rb"[\w.]+", content)] or [(0, 0)]
    start, stop = draw(st.sampled_from(spans))
    offset = draw(st.integers(0, len(content)))
    token = draw(st.sampled_from(INVALID_TOKENS))
    mutations = [
        content[:start] + token + content[stop:],
        content[:offset] + token + content[offset + draw(st.integers(0, 3)) :],
        content[:stop] + b" " + content[start:],
        content[:offset],
    ]
    return mutations[draw(st.integers(0, len(mutations) - 1))]
