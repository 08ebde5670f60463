import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcd_protocol import limits, messages, values
from rcd_protocol.errors import LimitExceeded
from rcd_protocol.retention import Retention

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats(allow_nan=False)
    | st.binary()
    | st.text(st.characters() | st.just("\ud83d"))
)
PLAIN = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner))
EXACT = st.recursive(
    SCALARS | st.frozensets(st.integers(0, 7), max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.tuples(SCALARS), inner),
)


@given(st.lists(PLAIN, max_size=4), st.integers(1, 50))
def test_messages_arrive_whole_however_the_bytes_are_cut(results, step):
    stream = b"".join(messages.response(n, None, result) for n, result in enumerate(results))
    decoder, received = messages.Decoder(), []
    for start in range(0, len(stream), step):
        decoder.feed(stream[start : start + step])
        received += decoder
    assert repr(received) == repr([[1, n, None, result] for n, result in enumerate(results)])


def test_the_size_limit_counts_one_message_and_not_the_buffer(monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 200_000)
    decoder, piece = messages.Decoder(), messages.pack("x" * 100_000)
    decoder.feed((b"\x94\x01\x00\xc0" + piece) * 30)
    assert len(list(decoder)) == 30
    decoder.feed(b"\xdc\xff\xff")
    with pytest.raises(LimitExceeded):
        for _ in range(30):
            decoder.feed(piece)
            assert decoder.next() is None


@given(EXACT)
def test_exact_values_print_as_they_did(value):
    assert repr(values.unpack_exact(values.pack_exact(value))) == repr(value)


@given(st.lists(st.tuples(st.integers(1, 150), st.booleans())))
def test_retention_stays_within_its_bytes(items):
    kept = {}
    retention = Retention(100, lambda item: items[item][1])
    for item, (size, _) in enumerate(items):
        kept[item] = size
        retention.add(item, size)
        for victim in retention.victims():
            del kept[victim]
        assert retention.bytes == sum(kept.values()) <= 100
