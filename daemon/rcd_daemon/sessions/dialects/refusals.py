"""Reads a provider's error for the feature that it refuses. Any other error names none."""

import re
from collections.abc import Collection

FIELDS = ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
HOSTS = "host's "  # before a feature that is refused even when the host sends it

_LONGEST = 16_384
_REFUSAL = re.compile(
    r"unsupported|not (?:\w+ )?(?:support|permitted|allowed|available)|unknown|unrecogni[sz]ed"
    r"|unexpected|invalid (?!request)|extra[ _]|cannot|must|only|too long|additional propert"
)
# The field itself is refused, whatever its value.
_NO_SUCH_FIELD = re.compile(
    r"unsupported|not (?:\w+ )?(?:support|permitted|available)|unknown|unrecogni[sz]ed|unexpected"
    r"|extra[ _]|additional propert"
)
_WRONG_VALUE = re.compile(
    r"(?:invalid|unsupported|unknown|unexpected|unrecogni[sz]ed)[ _](?:\w+ )?(?:value|type|variant)"
    r"|supported values|does not support ['\"`\\]|must be"
)
# A list of the parameters that would have been fine, which is no complaint about them.
_ALTERNATIVES = re.compile(
    r"\b(?:(?:supported|allowed|valid) (?:\w+ )?(?:are|include)|expected one of).*", re.DOTALL
)
_TOO_LONG = re.compile(r"too long|above_max_length|maximum length")
_LATER_SYSTEM = re.compile(
    r"system message must be at the beginning|roles must alternate"
    r"|role \W*(?:system|developer)\W* (?:is not supported|after role|must)"
    r"|system (?:role|messages?) (?:\w+ ){0,3}(?:not supported|not allowed|first|beginning)"
)
_SPELLINGS = {
    "stream_options": "stream_options",
    "allowed_tools": "allowed_tools",
    "additional_tools": "additional_tools",
    "inline_tools": "tool_addition|tool_removal|inline-tools[-\\d]*",
    **{field: field for field in FIELDS},
}
_MARKERS = "cache_control|prompt_cache_breakpoint|cachepoint"
# These are about one request, and say nothing of what the endpoint takes.
_ONE_REQUEST = re.compile(
    r"context[ _](?:length|window|size)|prompt is too long|too many tokens|signature|is bound to"
    r"|content[ _](?:policy|filter)"
)


def is_about_one_request(text: str) -> bool:
    return bool(_ONE_REQUEST.search(text[:_LONGEST].lower()))


def refused(status: int, text: str, sent: Collection[str], given: Collection[str]) -> list[str]:
    """Which of the features that rcd `sent`, or that the host had `given`, the error names."""
    whole = text[:_LONGEST].lower()
    text = _ALTERNATIVES.sub("", whole)
    # A chat template that raises is a 500 on llama.cpp and Ollama.
    ours = ["system_messages"] if status >= 400 and _LATER_SYSTEM.search(text) else []
    theirs = []
    if status in (400, 422) and _REFUSAL.search(text):
        ours += [name for name, spelling in _SPELLINGS.items() if _names(text, spelling)]
        if _NO_SUCH_FIELD.search(text) and not _WRONG_VALUE.search(whole):
            theirs += ours
        if "prompt_cache_key" in ours and _TOO_LONG.search(text):
            theirs.append("long_cache_key")
        if _names(text, _MARKERS) and re.search(r"\bttl\b(?!\W+1h\W+})", text):
            ours.append("long_retention")
            theirs.append("long_ttl")
        elif _names(text, _MARKERS) and not re.search("maximum of|empty text|defer_load", text):
            ours.append("breakpoints")
    return [n for n in ours if n in sent] + [HOSTS + n for n in theirs if n in given]


def _names(text: str, spelling: str) -> bool:
    """Whether a field is spoken of. As a key with a value, it is only the request's echo."""
    return bool(re.search(rf"""\b(?:{spelling})\b(?!\\*["']: ?\\*["'{{])""", text))
