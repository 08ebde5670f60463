"""Token counts, always equal to `len(encode_ordinary(text))` in tiktoken."""

from rcd_daemon.tokens.counter import Counter
from rcd_daemon.tokens.encodings import vocabulary_for

# Counts depend on the text alone, so one memo serves the whole process.
COUNTER = Counter()


def count(text: str, encoding: str) -> int:
    """The tokens in `text`. Thread-safe and blocking: call it off the event loop."""
    return COUNTER.count(text, vocabulary_for(encoding))
