"""The encodings that rcd counts, and the vocabulary behind each."""

from typing import Any

from rcd_protocol.errors import BadRequest
from rcd_protocol.methods.tokens import DEFAULT_ENCODING

# Encodings that differ only in their special tokens count ordinary text alike. tiktoken's plugins
# are left out: the cuts in chunks.py are sound for these encodings' expressions, not for any.
VOCABULARY_OF = {
    "cl100k_base": "cl100k_base",
    "o200k_base": "o200k_base",
    "o200k_harmony": "o200k_base",
    "p50k_base": "p50k_base",
    "p50k_edit": "p50k_base",
    "r50k_base": "r50k_base",
    "gpt2": "gpt2",
}
# Compiled into toktok.
BUILT_IN = ("cl100k_base", "o200k_base")


def vocabulary_for(encoding: str, model: str | None = None) -> str:
    """The vocabulary of `model` if one is given, else that of `encoding`."""
    if encoding not in VOCABULARY_OF:
        known = ", ".join(VOCABULARY_OF)
        raise BadRequest(f"unknown encoding {encoding[:100]!r}; the encodings are {known}")
    if model is None:
        return VOCABULARY_OF[encoding]

    from tiktoken import encoding_name_for_model

    try:
        used = encoding_name_for_model(model)
    except KeyError:
        raise BadRequest(
            f"the encoding of the model {model[:100]!r} is not known; name an encoding instead"
        ) from None
    if encoding not in (DEFAULT_ENCODING, used):
        raise BadRequest(f"the model {model[:100]!r} uses {used}, not {encoding}")
    return vocabulary_for(used)


def built_in_tokenizer(vocabulary: str) -> Any:
    import toktok

    # toktok's batch_count spends longer on each call than on a kilobyte of text, and does not
    # give out the vocabulary. The dependency is held to one minor version for this.
    return toktok._encoding(vocabulary)
