"""A template with its includes and conditions resolved: flat text, and slots for the values.

The daemon makes plans; it and the clients fill them with the same code. Which plan applies can
depend on some of the variables. A plan with `reads` is not the final one: it names what the daemon
must be told, in the least revealing way that settles the matter, to make the next.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from rcd_protocol import values
from rcd_protocol.errors import TemplateError

# How a variable is read: whether it is true, its value, or the text that it prints as.
TRUTH, VALUE, TEXT = "truth", "value", "text"

Variables = Mapping[str, Any]
# What each companion gave. Those variables serve one file, and the caller's own override them.
Scopes = Mapping[str, Variables]
NO_SCOPE = ""

Observation = bool | int | str | bytes | None  # None: there is no such variable


class Plan:
    __slots__ = (
        *("companions", "flaws", "is_json", "label"),
        *("parts", "path", "reads", "slots", "warning"),
    )

    def __init__(self, wire: dict[str, Any]) -> None:
        self.path: str = wire["path"]
        self.parts: list[str] = wire["parts"]  # a slot's part is its placeholder
        self.slots: list[tuple[int, str, str, bool]] = wire["slots"]  # part, name, scope, required
        self.reads: list[tuple[str, str, str]] = wire["reads"]  # name, scope, how
        self.companions: dict[str, tuple[str, str, list[str]]] = wire["companions"]
        self.flaws: list[str] = wire["flaws"]  # what was left as text, though it is a directive
        self.warning: str | None = wire["warning"]  # of text that is lost without `strict`
        self.is_json: bool = wire["is_json"]
        self.label = repr(self.reads)  # says what a tuple of observations is about

    def observe(self, variables: Variables, scopes: Scopes) -> tuple[Observation, ...]:
        """What `reads` asks for. Two results are equal only if the template sees no difference."""
        seen: list[Observation] = []
        for name, scope, how in self.reads:
            if name in variables:
                value = variables[name]
            elif scope and name in scopes[scope]:
                value = scopes[scope][name]
            else:
                seen.append(None)
                continue
            if how == TRUTH:
                seen.append(_is_true(name, value))
            elif how == TEXT:
                seen.append(str(value))
            elif type(value) is str or type(value) is int:
                seen.append(value)
            else:
                seen.append(values.pack_exact(value, values.describe))
        return tuple(seen)

    def inputs(self, seen: tuple[Observation, ...]) -> tuple[tuple[Any, ...], ...]:
        return tuple((*read, value) for read, value in zip(self.reads, seen, strict=True))

    def fill(self, variables: Variables, scopes: Scopes, strict: bool) -> Any:
        """The text, or a JSON template's object. A value is never scanned, so it stays text."""
        if strict and self.flaws:
            raise TemplateError(f"{self.path}: {self.flaws[0]}")
        show = self._as_json if self.is_json else str
        parts = self.parts.copy()
        for index, name, scope, required in self.slots:
            if name in variables:
                parts[index] = show(variables[name])
            elif scope and name in scopes[scope]:
                parts[index] = show(scopes[scope][name])
            elif strict and required:
                hint = "" if name == name.strip() else "; a placeholder has no blanks inside"
                raise TemplateError(f"{self.path}: no variable fills {parts[index]}{hint}")
        text = "".join(parts)
        return self._from_json(text) if self.is_json else text

    def _as_json(self, value: object) -> str:
        import json

        try:
            return json.dumps(value)
        except (TypeError, ValueError) as error:
            raise TemplateError(f"{self.path}: a variable cannot be JSON: {error}") from None

    def _from_json(self, text: str) -> Any:
        import json

        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise TemplateError(f"{self.path}: not valid JSON once filled in: {error}") from None


def _is_true(name: str, value: object) -> bool:
    try:
        return bool(value)
    except Exception as error:
        raise TemplateError(f"a condition tests {name}, which has no truth value") from error


def join_tools(texts: Iterable[str]) -> str:
    return "\n\n".join(text.strip("\n") for text in texts if text.strip())


def jinja_path(name: str) -> str | None:
    """Where a Jinja template lies under a search directory. As in Jinja2, never outside it."""
    steps = [step for step in name.split("/") if step not in ("", ".")]
    return "/".join(steps) if steps and ".." not in steps and "\0" not in name else None
