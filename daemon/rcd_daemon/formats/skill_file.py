"""The front matter of a SKILL.md."""

import re

import yaml

from rcd_daemon.formats import yaml_file
from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded

# Generators and licence tools put comments first, in HTML's, YAML's or Markdown's spelling.
_BANNER = r"(?:\s++|<!--(?s:.*?)-->|(?:#|\[(?://|comment)\]:).*+)*+"
_OPENING = re.compile(_BANNER + r"---[^\S\n]*+\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[^\S\n]*+$", re.MULTILINE)
# A top-level key, and all that follows up to the next line that is not indented.
_ENTRY = re.compile(r"^([\w-]++)[ \t]*+:(.*+(?:\n(?:[ \t].*+)?+(?=\n|\Z))*+)", re.MULTILINE)
_STRUCTURED = re.compile(r"""["'|>{&!]|\[[^\]]*+\Z""")
_COMMENT = re.compile(r"(?<!\S)#(?!\S).*")
_HASH_IN_TEXT = re.compile(r"\s#\S")


def front_matter(text: str, path: str, keys: tuple[str, ...]) -> dict[str, str]:
    """The text of these keys. Every scalar stays a string, so `no` and `1.10` are left alone."""
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    if not opening or not closing:
        cause = "is not closed by a --- line" if opening else "is missing"
        raise BadFile(f"{path}: the front matter {cause}")
    block = text[opening.end() : closing.start()]
    if len(block) > (most := limits.FRONT_MATTER_CHARACTERS):
        raise LimitExceeded(f"{path}: the front matter has over {most:,} characters")
    written = {key: value for key, value in _ENTRY.findall(block) if key in keys}
    try:
        fields = _scalars(block, path)
    except yaml.YAMLError as error:
        # People write `description: Use when: ...`, which YAML does not allow.
        fields = {key: _lenient(key, value, path) for key, value in written.items()}
        if not fields or None in fields.values():
            where = yaml_file.explain(error, first_line=opening[0].count("\n") + 1)
            raise BadFile(path + where) from None
    for key, value in written.items():
        # YAML reads `[file]` as a list, and cuts `fixes issue #12` short.
        if key not in fields or _HASH_IN_TEXT.search(value):
            fields[key] = _as_plain_text(value) or fields.get(key)
    return {key: value for key in keys if (value := (fields.get(key) or "").strip())}


def _scalars(block: str, path: str) -> dict[str, str | None]:
    """The top-level keys that have a scalar for a value."""
    nodes: list[str | None] = []
    anchors: dict[str | None, str] = {}
    for event, depth in yaml_file.events(block, path):
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = event.value
        if depth == 0 and isinstance(event, yaml.SequenceStartEvent):
            return {}
        if depth == 1 and isinstance(event, yaml.NodeEvent):
            is_collection = isinstance(event, yaml.CollectionStartEvent)
            nodes.append(None if is_collection else anchors.get(event.anchor))
    pairs = zip(nodes[::2], nodes[1::2], strict=False)
    return {key: value for key, value in pairs if key and value is not None}


def _lenient(key: str, written: str, path: str) -> str | None:
    try:
        parsed = _scalars(f"{key}:{written}\n", path).get(key)
    except yaml.YAMLError:
        parsed = None
    return _as_plain_text(written) if parsed is None else parsed


def _as_plain_text(written: str) -> str | None:
    if _STRUCTURED.match(written.strip()):
        return None
    return " ".join(_COMMENT.sub("", written).split())
