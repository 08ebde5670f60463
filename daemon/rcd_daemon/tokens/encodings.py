"""From the encoding or model that a caller names to the vocabulary that counts it."""

from rcd_daemon.tokens.models import vocabulary_of_model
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
# The others are downloaded.
BUILT_IN = ("cl100k_base", "o200k_base")


def vocabulary_for(encoding: str, model: str | None = None) -> str:
    """The vocabulary of `model` if one is given, else that of `encoding`."""
    if encoding not in VOCABULARY_OF:
        known = ", ".join(VOCABULARY_OF)
        raise BadRequest(f"unknown encoding {encoding[:100]!r}; the encodings are {known}")
    if model is None:
        return VOCABULARY_OF[encoding]
    used = vocabulary_of_model(model)
    vocabulary = VOCABULARY_OF.get(used, used)
    if encoding != DEFAULT_ENCODING and VOCABULARY_OF[encoding] != vocabulary:
        raise BadRequest(f"the model {model[:100]!r} uses {used}, not {encoding}")
    return vocabulary
