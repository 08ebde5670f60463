"""Finding the directives in a template's text.

The language is Agent Zero's, quirks included. Its own patterns backtrack on unclosed directives;
these scanners accept the same texts in linear time.
"""

import re
from collections.abc import Callable, Iterator

from rcd_protocol import limits
from rcd_protocol.errors import LimitExceeded

ORIGINAL = re.compile(r"{{\s*+include\s++original\s*+}}")

IF = re.compile(r"{{\s*+if\s")
_IF_OR_ENDIF = re.compile(r"{{\s*+(?:(if)\b|endif\s*+}})")
_INCLUDE_START = re.compile(r"""{{\s*+include\s*+['"]""")
_INCLUDE_END = re.compile(r"""['"]\s*+}}|\n""")
_FENCE = re.compile(r"(?=(```|~~~))")
_JSON_FENCE = re.compile(r"(```|~~~)\s*+json[^\S\n]*+\n")
# Other languages' directives, which this one would take for text.
ELSE = re.compile(r"{{\s*+(?:else\s*+}}|(?:else\s*+if|elif|elsif)\s[^{}]*+}})")
JINJA = re.compile(
    r"{(?:%[-+]?\s*+(?:end)?"
    r"(?:if|elif|else|for|include|extends|block|macro|call|import|from|set|with|filter|raw)\b"
    r"(?:[^%{]*+%})?|{-?\s*+[\w.]++\s*+\|\s*+\w[^{}]*+}})"
)

Span = tuple[int, int]


def conditions(text: str) -> list[str]:
    """Every expression that `apply_conditions` might ask about."""
    found = []
    for count, opener in enumerate(IF.finditer(text), 1):
        longest = opener.end() + limits.CONDITION_CHARACTERS
        close = text.find("}}", opener.end(), longest + 2)
        if count > limits.CONDITIONS:
            raise LimitExceeded(f"more than {limits.CONDITIONS:,} conditions")
        if close >= 0:
            found.append(text[opener.end() : close].strip())
        elif text.find("}}", longest) >= 0:
            raise LimitExceeded(f"a condition of over {limits.CONDITION_CHARACTERS} characters")
        else:
            break
    return found


def apply_conditions(text: str, holds: Callable[[str], bool | None]) -> str:
    """Keep or drop each block. One that `holds` cannot decide ends the work on its level."""
    kept: list[str] = []
    endifs: dict[int, Span] = {}

    def process(start: int, end: int, depth: int) -> None:
        if depth > limits.NESTING:
            raise LimitExceeded(f"conditions nested more than {limits.NESTING} deep")
        while opener := IF.search(text, start, end):
            close = text.find("}}", opener.end(), end)
            endif = _matching_endif(text, close + 2, end, endifs) if close >= 0 else None
            verdict = holds(text[opener.end() : close].strip()) if endif else None
            if endif is None or verdict is None:
                break
            kept.append(text[start : opener.start()])
            if verdict:
                process(close + 2, endif[0], depth + 1)
            start = endif[1]
        kept.append(text[start:end])

    process(0, len(text), 0)
    return "".join(kept)


def _matching_endif(text: str, start: int, end: int, endifs: dict[int, Span]) -> Span | None:
    """`endifs` gets the inner blocks' too, by where their text starts, to spare scanning again."""
    position, opened = start, [start]
    while start not in endifs and (marker := _IF_OR_ENDIF.search(text, position, end)):
        position, opens = marker.end(), False
        if marker[1]:
            close = text.find("}}", position, end)
            if close < 0:
                return None
            # Only "if" and a space opens a nested block. With a tab or a newline it closes one.
            opens = text[marker.start(1) : close].rstrip().startswith("if ")
            position = close + 2
        if opens:
            opened.append(position)
        else:
            endifs[opened.pop()] = marker.start(), position
    return endifs.get(start)


def includes(text: str) -> Iterator[tuple[Span, str]]:
    """Each `{{include "name"}}` and its name. The quotes need not match; the name is one line."""
    position = 0
    while start := _INCLUDE_START.search(text, position):
        end = _INCLUDE_END.search(text, start.end())
        if end is None:
            return
        if end[0] != "\n":
            yield (start.start(), end.end()), text[start.end() : end.start()]
            position = end.end()
        else:
            # No other name on this line ends either, but a directive may run on from its end.
            position = max(start.end(), text.rfind("{{", start.end(), end.start()))


def is_one_json_fence(text: str) -> bool:
    text = text.strip()
    opener = _JSON_FENCE.match(text)
    return opener is not None and text.endswith("\n" + opener[1], opener.end())


def remove_fences(text: str) -> str:
    """Drop each opening fence with the rest of its line, and the next marker of its kind."""
    kept: list[str] = []
    position, unclosed = 0, set()
    for fence in _FENCE.finditer(text):
        marker = fence[1]
        if fence.start() < position or marker in unclosed:
            continue
        body = text.find("\n", fence.start()) + 1
        close = text.find(marker, body) if body else -1
        if close < 0:
            unclosed.add(marker)
        else:
            kept += text[position : fence.start()], text[body:close]
            position = close + len(marker)
    return "".join(kept) + text[position:]
