"""Reads a provider's error for the feature that it refuses. Any other error teaches nothing."""

import re
from collections.abc import Collection

# These are dropped once refused, whoever set them. Of the rest, rcd gives up only its own.
FIELDS = ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")

_LONGEST = 16_384
_REFUSAL = re.compile(
    r"unsupported|not (?:\w+ )?(?:support|permitted|allowed|available)|unknown|unrecogni[sz]ed"
    r"|unexpected|invalid (?!request)|extra[ _]|cannot|must|only|too long|additional propert"
)
# A list of the parameters that would have been fine, which is no complaint about them.
_ALTERNATIVES = re.compile(
    r"\b(?:(?:supported|allowed|valid) (?:\w+ )?(?:are|include)|expected one of).*", re.DOTALL
)
_TOO_LONG = re.compile(r"too long|above_max_length|maximum length")
_BY_WORDING = {
    "system_messages": re.compile(
        r"system message must be at the beginning|roles must alternate"
        r"|role \W*(?:system|developer)\W* (?:is not supported|after role|must)"
        r"|system (?:role|messages?) (?:\w+ ){0,3}(?:not supported|not allowed|first|beginning)"
    ),
    "user_after_tool": re.compile(r"role \W*user\W* after role \W*tool|roles must alternate"),
}


def refused(status: int, text: str, sent: Collection[str]) -> list[str]:
    """Which of the features that were sent the error names."""
    text = _ALTERNATIVES.sub("", text[:_LONGEST].lower())
    # A chat template that raises is a 500 on llama.cpp and Ollama.
    found = [
        name for name, wording in _BY_WORDING.items() if status >= 400 and wording.search(text)
    ]
    if status in (400, 422) and _REFUSAL.search(text):
        found += [field for field in (*FIELDS, "stream_options") if _names(text, field)]
        if "prompt_cache_key" in found and "long_cache_key" in sent and _TOO_LONG.search(text):
            found[found.index("prompt_cache_key")] = "long_cache_key"
        if _names(text, "cache_control") and re.search(r"\bttl\b(?!\W+1h\W+})", text):
            found.append("long_retention")
        elif _names(text, "cache_control") and not re.search("maximum of|empty text", text):
            found.append("breakpoints")
    return [name for name in found if name in sent]


def _names(text: str, field: str) -> bool:
    """Whether the field is spoken of. As a key with a value, it is only the request's echo."""
    return bool(re.search(rf"""\b{field}\b(?!\\*["']: ?\\*["'{{])""", text))
