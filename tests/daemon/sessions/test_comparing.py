"""The quick comparisons, against plain ones."""

from itertools import takewhile

from hypothesis import given
from hypothesis import strategies as st

from rcd_daemon.sessions.engine.hashing import common_length
from rcd_daemon.sessions.engine.prompt.change import Change
from rcd_daemon.sessions.engine.prompt.outline import Outline

prompts = st.lists(st.sampled_from(["", " ", "a", "b", "c"]), min_size=1, max_size=6)


@given(st.integers(0, 3000), st.binary(), st.binary(), st.integers(0, 3000), st.integers(1, 8))
def test_the_common_length_counts_whole_items(shared, middle, other_middle, after, width):
    one, other = (bytes(shared) + part + b"x" * after for part in (middle, other_middle))
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))
    assert common_length(one, other, width) == same // width


@given(prompts, prompts)
def test_a_change_keeps_text_if_any_characters_stay(old, new):
    change = Change(Outline(old), Outline(new))
    assert change.keeps_text == (change.kept_size > 0)
