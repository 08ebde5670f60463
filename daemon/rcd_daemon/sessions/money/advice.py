"""Words the advice, and chooses among pieces of it that would mend the same misses."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from .columns import NAMES_SECTION

_LIFETIMES = ("keep_warm", "retention", "marker_ttl")  # at most one of these is advised
_LEAST_SHARE = 0.01  # of an agent's bill, below which a saving is within the estimate's error
_HAVE_FLAGS = ("observe", "keep_warm", "trust_user")  # which the proxy's user can pass
_CAUSES = {
    "observe": "observe",
    "volatile": "system",
    "trust_user": "system",
    "specific": "unshared",
    "move": "unshared",
    "trim": "history",
    **dict.fromkeys(_LIFETIMES, "idle"),
}


def is_about_pauses(name: str) -> bool:
    """A piece of advice is named by its kind and its subject."""
    return name.partition(" ")[0] in _LIFETIMES


def worthwhile(savings: Mapping[str, float], spent: float) -> dict[str, float]:
    """Of what one agent could do, that which pays."""
    paying = {name: saves for name, saves in savings.items() if saves > _LEAST_SHARE * spent}
    rivals = sorted(filter(is_about_pauses, paying), key=paying.__getitem__)
    return {name: saves for name, saves in paying.items() if name not in rivals[:-1]}


def worded(agent: str, name: str, sections: Callable[[], Mapping[str, str]]) -> dict[str, Any]:
    """`sections` has the names that codes stand for. Without its name, there is no advice."""
    kind, _, subject = name.partition(" ")
    if kind in NAMES_SECTION and not (subject := sections().get(subject, "")):
        return {}
    text, options = _words(kind, subject)
    return {
        "text": text,
        "agent": agent,
        "cause": _CAUSES[kind],
        "kind": kind,
        "options": options,
        "config": None if kind in _HAVE_FLAGS else _config(agent, options),
    }


def _words(kind: str, subject: str) -> tuple[str, dict[str, Any]]:
    if kind == "observe":
        return "rcd only observes. Leave out observe=True or --observe.", {"observe": False}
    if kind == "volatile":
        return (
            f"The system prompt's section {_toml(subject)} keeps changing. If it holds facts and "
            f"no instructions, pass volatile={_toml([subject])}."
        ), {"volatile": [subject]}
    if kind == "trust_user":
        return (
            "Instructions are added to the system prompt during conversations. If whoever types "
            "the messages owns the agent, pass trust_user=True or --trust-user."
        ), {"trust_user": True}
    if kind == "specific":
        return (
            f"The section {_toml(subject)} differs between conversations, and stands before text "
            f"that they share. Pass specific={_toml([subject])}, which moves it behind that text."
        ), {"specific": [subject]}
    if kind == "move":
        return (
            f"Line {subject} of the system prompt differs between conversations. Move it, and any "
            "other such line, behind the text that they share."
        ), {}
    if kind == "trim":
        return (
            "The oldest messages are dropped a few at a time, which loses the cached history each "
            "time. Drop half of the history at once when it reaches its limit."
        ), {}
    pauses = "The cache expires in the pauses between requests."
    if kind == "retention":
        return f'{pauses} Pass retention="long".', {"retention": "long"}
    if kind == "marker_ttl":
        return f'{pauses} Add "ttl": "1h" to the agent\'s own cache markers.', {}
    span = f"{int(subject) / 60:g}m"
    return f'{pauses} Pass keep_warm="{span}" or --keep-warm {span}.', {"keep_warm": span}


def _config(agent: str, options: Mapping[str, Any]) -> str | None:
    """The same options as a table of the config file."""
    lines = (f"{name} = {_toml(value)}" for name, value in {"name": agent, **options}.items())
    return "\n".join(["[[agents]]", *lines]) if options else None


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
