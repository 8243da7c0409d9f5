"""Formatting a clip name and parsing it are inverse operations."""

import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from sslr_jax.data.clip_names import TimeRange, format_clip_name, split_item_index, split_time_range

# The extension keeps a path that contains the syntax's own characters from ending in a valid suffix.
PATHS = st.text("a/ #t=,.19é本\n").map(lambda stem: f"{stem}.pose")
ITEM_INDICES = st.none() | st.integers(0, 999_999_998)
SECONDS = st.none() | st.floats(0, 1e12, allow_subnormal=False)


@seed(0)
@settings(max_examples=100)
@given(PATHS, ITEM_INDICES, SECONDS, SECONDS)
@example("a.pose", 0, 1e-5, 1e10)  # both times are formatted with an exponent
@example("a#2#t=1,2\n.pose", 0, None, 0.0)
def test_format_clip_name_round_trips(path, item_index, start, end):
    name = format_clip_name(path, item_index, start, end)
    item_name, time_range = split_time_range(name)
    parsed_path, parsed_item_index = split_item_index(item_name)

    assert parsed_path == path
    assert parsed_item_index == item_index
    if start is None and end is None:
        assert time_range is None
    else:
        assert time_range.start == pytest.approx(start or 0, rel=1e-8, abs=0)
        assert time_range.end == (None if end is None else pytest.approx(end, rel=1e-8, abs=0))
        assert format_clip_name(parsed_path, parsed_item_index, *time_range) == name


@pytest.mark.parametrize(
    ("item_index", "start", "end", "expected"),
    [
        (None, None, None, "a.npz"),
        (0, None, None, "a.npz#1"),
        (None, 1.5, 2.25, "a.npz#t=1.5,2.25"),
        (None, None, 3.0, "a.npz#t=0,3"),
        (2, 1 / 3, None, "a.npz#3#t=0.333333333,"),
    ],
)
def test_format_clip_name_matches_stored_syntax(item_index, start, end, expected):
    assert format_clip_name("a.npz", item_index, start, end) == expected


def test_split_time_range_returns_open_end_when_end_is_omitted():
    name, time_range = split_time_range("a.mp4#t=2,")
    assert name == "a.mp4"
    assert time_range == TimeRange(2.0, None)


@pytest.mark.parametrize("name", ["a#0", "a#01", "a#-1", "a#", "#1", "a#t=1", "a#t=,2", "a#t=x,y", "#t=1,2"])
def test_split_functions_keep_name_when_suffix_is_invalid(name):
    assert split_item_index(name) == (name, None)
    assert split_time_range(name) == (name, None)
