"""The methods of the tokens area."""

from rcd_protocol.methods.declaration import STR, STRS, Method

DEFAULT_ENCODING = "cl100k_base"

_TOKENIZER = {"encoding": STR, "model": STR}

METHODS = (
    Method("count_tokens", "tokens", {"text": STR}, _TOKENIZER),
    Method("count_tokens_batch", "tokens", {"texts": STRS}, _TOKENIZER),
    # Gives [ends, totals]: `totals[i]` is the count of `text[:ends[i]]`, in code points. The last
    # end is the text's own. At any other, counting can resume for every text that is the same up
    # to and including the character at that offset.
    Method("count_tokens_running", "tokens", {"text": STR}, _TOKENIZER),
)
