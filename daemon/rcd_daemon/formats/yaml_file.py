"""YAML, with its size bounded before anything is built."""

from collections.abc import Iterator
from typing import Any

import yaml

from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded


class _PlainDataLoader(yaml.CSafeLoader):
    """Gives only what can cross the wire: a date stays as written, and a set is a list."""


def _as_written(loader: _PlainDataLoader, node: Any) -> str:
    return loader.construct_scalar(node)


def _as_list(loader: _PlainDataLoader, node: Any) -> list[Any]:
    return list(loader.construct_mapping(node))


def _as_integer(loader: _PlainDataLoader, node: Any) -> int:
    if len(node.value) > limits.INTEGER_BITS // 4:  # `1:1:1:...` is built in quadratic time
        raise ValueError
    return loader.construct_yaml_int(node)


_PlainDataLoader.add_constructor("tag:yaml.org,2002:int", _as_integer)
_PlainDataLoader.add_constructor("tag:yaml.org,2002:timestamp", _as_written)
_PlainDataLoader.add_constructor("tag:yaml.org,2002:value", _as_written)
_PlainDataLoader.add_constructor("tag:yaml.org,2002:set", _as_list)


def events(text: str, path: str) -> Iterator[tuple[yaml.Event, int]]:
    """The parser's events, each with the number of collections around it.

    The composer recurses in C and shares aliased nodes, so it would crash on deep nesting and
    not notice an alias bomb. This refuses both.
    """
    items = characters = deepest = 0
    anchored: dict[str, tuple[int, int, int]] = {}  # items, characters and depth of each
    opened: list[tuple[str | None, int, int, int]] = []
    for event in yaml.parse(text, _PlainDataLoader):
        depth = len(opened)
        if isinstance(event, yaml.ScalarEvent):
            items, characters = items + 1, characters + len(event.value)
            if not event.style and len(event.value) > limits.MEBIBYTE:  # its type is guessed slowly
                raise LimitExceeded(f"{path}: a value of over 1 Mi characters needs quotes")
            if event.anchor:
                anchored[event.anchor] = 1, len(event.value), 0
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, *_ in opened):
                raise BadFile(f"{path}: the alias *{event.anchor} stands inside its own anchor")
            more_items, more_characters, height = anchored.get(event.anchor or "", (0, 0, 0))
            items, characters = items + more_items, characters + more_characters
            deepest = max(deepest, depth + height)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, items, characters, deepest))
            items, deepest = items + 1, depth + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, items_before, characters_before, deepest_before = opened.pop()
            depth -= 1
            if anchor:
                anchored[anchor] = (
                    items - items_before,
                    characters - characters_before,
                    deepest - depth,
                )
            deepest = max(deepest, deepest_before)
        if deepest > limits.NESTING:
            raise LimitExceeded(f"{path}: nested more than {limits.NESTING} deep")
        if items > limits.DATA_ITEMS or characters > limits.RENDERED_CHARACTERS:
            raise LimitExceeded(f"{path}: too large, with its aliases expanded")
        yield event, depth


def load_yaml(text: str, path: str) -> Any:
    try:
        for _ in events(text, path):
            pass
        return yaml.load(text, _PlainDataLoader)
    except yaml.YAMLError as error:
        raise BadFile(f"{path}{explain(error)}") from None
    except (ValueError, LookupError, OverflowError):  # as for `!!int x`
        raise BadFile(f"{path}: not valid YAML: a value does not fit its type") from None


def explain(error: yaml.YAMLError, first_line: int = 1) -> str:
    """Where and why, without the excerpt that the exception's own text has."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f", line {error.problem_mark.line + first_line}: not valid YAML: {error.problem}"
    return f": not valid YAML: {getattr(error, 'reason', type(error).__name__)}"
