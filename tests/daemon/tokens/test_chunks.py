import itertools

import pytest
from hypothesis import given, settings

from rcd_daemon.tokens.chunks import BETWEEN_PIECES
from rcd_protocol.errors import LimitExceeded
from rcd_protocol.limits import TOKEN_RUN
from tests.daemon.tokens import texts
from tests.support.vocabularies import ENCODINGS, oracle

chunk_ends, next_cut = BETWEEN_PIECES.chunk_ends, BETWEEN_PIECES.next_cut


def cuts(text):
    return {next_cut(text, start) for start in range(len(text))} - {len(text)}


def assert_cuts_change_nothing(text):
    for cut, encoding in itertools.product(cuts(text), ENCODINGS):
        encode = oracle(encoding).encode_ordinary
        assert encode(text[:cut]) + encode(text[cut:]) == encode(text), (text, cut, encoding)


@settings(max_examples=400)
@given(texts.awkward)
def test_a_cut_changes_no_token(text):
    assert_cuts_change_nothing(text)


def test_no_cut_in_any_short_text_changes_a_token():
    for characters in itertools.product("aS1 \n\r/'.\u0301", repeat=4):
        assert_cuts_change_nothing("".join(characters))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("it's here", {4}),
        ("a12,3", {1, 3}),
        ("漢字。かな", {2}),
        ("});\nx", {4}),
        ("});\n/", set()),
        (".\n\nx", set()),
    ],
)
def test_where_the_cuts_are(text, expected):
    assert cuts(text) == expected


@pytest.mark.parametrize("distance", range(8189, 8196))
def test_a_cut_is_found_where_two_searches_meet(distance):
    assert next_cut("=" * distance + "\nx and more", 0) == distance + 1


@pytest.mark.parametrize("kind", [texts.prose, texts.one_line_json, texts.cjk, texts.base64_text])
def test_an_insertion_leaves_most_chunks_as_they_were(kind):
    def chunks(text):
        return {text[a:b] for a, b in itertools.pairwise([0, *chunk_ends(text)])}

    text = kind(200_000)
    before, after = chunks(text), chunks(text[:20_000] + "a new remark. " * 30 + text[20_000:])
    assert len(before) > 30
    assert len(after - before) <= 8


def test_a_run_past_the_limit_is_refused():
    assert list(chunk_ends("=" * TOKEN_RUN)) == [TOKEN_RUN]
    with pytest.raises(LimitExceeded, match="2,000,000 characters"):
        list(chunk_ends("=" * (TOKEN_RUN + 50_000)))


def test_no_cut_falls_inside_an_added_token():
    text = "<|im_start|>user"
    assert next_cut(text, 0) == 4
    assert BETWEEN_PIECES.outside(["<|im_start|>"]).next_cut(text, 0) == len(text)
