"""The methods of the tokens area."""

from rcd_protocol.methods.declaration import PATH, STR, STRS, Method

DEFAULT_ENCODING = "cl100k_base"

# The end of a BadFile's message, when a tokenizer's file is not the version that was asked for.
CHANGED = "it changed while the count was under way; try again"
# How often a count starts over for that.
ATTEMPTS = 5

# With `version`, the count is made with that version of the file at `tokenizer`, or fails.
_TOKENIZER = {"encoding": STR, "model": STR, "tokenizer": PATH, "version": STR}

# Gives the file's SHA-256, under which a client may remember counts.
TOKENIZER_VERSION = Method("tokenizer_version", "tokens", {"tokenizer": PATH}, cached=True)

METHODS = (
    Method("count_tokens", "tokens", {"text": STR}, _TOKENIZER),
    Method("count_tokens_batch", "tokens", {"texts": STRS}, _TOKENIZER),
    # Gives [ends, totals]: `totals[i]` tokens come before the offset `ends[i]`, in code points.
    # The last end is the text's own. At any other, counting can resume for every text that is the
    # same up to and including the character at that offset.
    Method("count_tokens_running", "tokens", {"text": STR}, _TOKENIZER),
    TOKENIZER_VERSION,
)
