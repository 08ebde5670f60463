"""From a template's files to its plan.

Each file goes through the language's three passes: conditions, placeholders, includes. Values are
not here to be put in, so the second pass only marks each placeholder, with a surrogate after its
braces. No file can hold one, and it tells which companion's variables are in scope.
"""

import hashlib
import os
import re
from functools import partial
from typing import Any, NamedTuple

from rcd_daemon.cache.disk import Disk
from rcd_daemon.templates import syntax
from rcd_daemon.templates.conditions import Evaluator, analyse
from rcd_daemon.templates.lookup import LONGEST_PATH, Dirs, check_call, find
from rcd_protocol import limits, messages
from rcd_protocol.errors import LimitExceeded, NotFound, TemplateError
from rcd_protocol.plan import NO_SCOPE, TEXT, Observation

_LOOP_CONDITION_CHARACTERS = 2000  # more would hold up the event loop
_FIRST_MARK, _MARKS = 0xD800, 0x800
_PLACEHOLDER = re.compile(r"""{{(?!\s*+include(?:\s++original\s*+}}|\s*+['"]))(?=[^{}]*+}})""")
_SLOT = re.compile("{{([\ud800-\udfff])([^{}]*+)}}")
_BARE_NAME = re.compile(r"[^/{\0]{1,255}")  # with no folder and no placeholder
_MEANT_AS_PLACEHOLDER = re.compile(r"\s*+[\w.-]++\s*+")

Place = tuple[str, Dirs]  # a name or a path, and the directories that go with it
Read = tuple[str, str, str]


class Template(NamedTuple):
    """Which template a call asks for."""

    name: str
    dirs: Dirs
    base: str | None
    parsing: bool  # by the rules of `parse`
    companions: bool  # whether the client runs them
    keep_bom: bool = False
    holders: Dirs | None = None  # the only directories that may have it, if that is known


def compile_plan(
    disk: Disk, template: Template, inputs: tuple[tuple[Any, ...], ...]
) -> dict[str, Any]:
    """The wire form of a `Plan`. `inputs` answers an earlier plan's `reads`."""
    check_call(template.name, template.dirs)
    return _Compiler(disk, template, inputs).plan()


class _Include(NamedTuple):
    start: int
    end: int
    written: str
    found: str | None  # the file, if the name is a bare one that is in a search directory


def _includes(disk: Disk, text: str, path: str, dirs: Dirs) -> list[_Include]:
    """One part for all of a file's includes, which outlives an edit to any of them."""
    includes: list[_Include] = []
    lookups = 0
    for (start, end), written in syntax.includes(text):
        disk.leave_loop_if_slow()
        is_bare = _BARE_NAME.fullmatch(written)
        lookups = _within_lookups(lookups + (len(dirs) if is_bare else 1), path)
        includes.append(_Include(start, end, written, is_bare and disk.use(find, written, dirs)))
    return includes


def _within_lookups(count: int, path: str) -> int:
    if count > limits.INCLUDE_LOOKUPS:
        raise LimitExceeded(
            f"{path}: the includes take over {limits.INCLUDE_LOOKUPS:,} look-ups in directories"
        )
    return count


class _Compiler:
    def __init__(self, disk: Disk, template: Template, inputs: tuple[tuple[Any, ...], ...]) -> None:
        self._disk = disk
        self._template = template
        self._observed: dict[Read, Observation] = {item[:3]: item[3] for item in inputs}
        self._wanted: dict[Read, None] = {}
        self._scopes = [NO_SCOPE]
        self._companions: dict[str, tuple[str, str, Dirs]] = {}
        self._flaws: list[str] = []
        self._warning: str | None = None
        self._missed_an_include = False  # a file that overrides this one may yet find it
        self._chain: list[Place] = []
        self._done: dict[Place, str] = {}
        self._characters = self._condition_characters = self._lookups = 0

    def plan(self) -> dict[str, Any]:
        name, dirs, _, parsing, *_, holders = self._template
        if not parsing:
            name, dirs = self._split_folder(name, dirs)
        path = find(self._disk, name, holders) if holders else self._disk.use(find, name, dirs)
        if path is None:
            places = ", ".join(dirs) or "none were given"
            raise NotFound(f"{self._template.name}: not in any search directory ({places})")
        pieces, is_json = self._parse(path, dirs) if parsing else (self._pieces(path, dirs), False)
        parts, slots = self._slots([] if self._wanted else pieces)
        if self._missed_an_include and (unfound := next(syntax.includes("".join(parts)), None)):
            self._flaws.append(f"the include {unfound[1]!r} is in no search directory")
        return {
            "path": path,
            "parts": parts,
            "slots": slots,
            "reads": [*self._observed, *self._wanted] if self._wanted else [],
            "companions": self._companions,
            "flaws": self._flaws[:1],
            "warning": self._warning,
            "is_json": is_json,
        }

    def _parse(self, path: str, dirs: Dirs) -> tuple[list[str], bool]:
        source = self._disk.use(Disk.read_text, path, self._template.keep_bom)
        self._note_other_syntax(source, path)
        scope = self._scope(path, dirs, beside=os.path.dirname(path))
        text = self._mark(syntax.remove_fences(source), scope)
        if syntax.is_one_json_fence(source):
            return [text], True
        return self._expand_includes(text, path, dirs), False

    def _render(self, path: str, dirs: Dirs) -> str:
        if (text := self._done.get((path, dirs))) is None:
            text = self._done[path, dirs] = "".join(self._pieces(path, dirs))
        return text

    def _pieces(self, path: str, dirs: Dirs) -> list[str]:
        """Not joined, since one mark would make all of the text wide, and slow to scan."""
        if len(self._done) >= limits.INCLUDES:
            raise LimitExceeded(f"{self._template.name}: more than {limits.INCLUDES:,} includes")
        text = self._disk.use(Disk.read_text, path, self._template.keep_bom)
        self._account(path, len(text))
        scope = NO_SCOPE
        if self._template.companions:
            scope = self._scope(path.rpartition("/")[2], dirs, beside=self._template.base)
        if "{" not in text:
            return [text]
        self._enter((path, dirs))
        self._note_other_syntax(text, path)
        text = self._mark(self._apply_conditions(text, path, scope), scope)
        pieces = self._expand_includes(self._expand_original(text, path, dirs), path, dirs)
        self._chain.pop()
        return pieces

    def _note_other_syntax(self, text: str, path: str) -> None:
        """Before the conditions, which may drop the block that holds it."""
        branch = syntax.ELSE.search(text)
        if found := branch or syntax.JINJA.search(text):
            line = text.count("\n", 0, found.start()) + 1
            flaw = (
                f"{found[0]!r:.80} ({os.path.basename(path)}, line {line}) is only text in this "
                'template language; for Jinja, pass syntax="jinja"'
            )
            self._flaws.insert(0, flaw)
            if branch and syntax.IF.search(text, 0, branch.start()):
                self._warning = f"{path}: both branches are kept or dropped together: {flaw}"

    def _enter(self, place: Place) -> None:
        # One file may come up again with other directories, and then need not be a cycle.
        if place in self._chain or len(self._chain) >= limits.NESTING:
            paths = [path for path, _ in (*self._chain, place)]
            for index, path in enumerate(paths):
                if path in paths[:index]:
                    raise TemplateError("include cycle: " + " -> ".join(paths[: index + 1]))
            raise LimitExceeded(f"{paths[0]}: includes nested more than {limits.NESTING} deep")
        self._chain.append(place)

    def _apply_conditions(self, text: str, path: str, scope: str) -> str:
        try:
            expressions = syntax.conditions(text)
            if not expressions:
                return text
            self._condition_characters += sum(len(each) + 1 for each in expressions)
            if self._condition_characters > (most := limits.ALL_CONDITION_CHARACTERS):
                raise LimitExceeded(f"the render's conditions have over {most:,} characters")
            if self._condition_characters > _LOOP_CONDITION_CHARACTERS:
                self._disk.leave_loop()
            conditions = list(map(analyse, expressions))
            reads = [(name, scope, how) for each in conditions for name, how in each.reads.items()]
            if not self._knows(reads):
                return ""
            if any(condition.is_random for condition in conditions):
                self._disk.do_not_cache()
            evaluator = Evaluator(partial(self._observation, scope))
            text = syntax.apply_conditions(text, evaluator.holds)
            left = syntax.conditions(text)
        except (LimitExceeded, TemplateError) as error:
            raise type(error)(f"{path}: {error}") from None
        if left:
            self._flaws.append(f"the condition {left[0]!r} cannot be evaluated, or has no endif")
        return text

    def _observation(self, scope: str, name: str, how: str) -> Observation:
        self._disk.leave_loop_if_slow()
        return self._observed[name, scope, how]

    def _expand_original(self, text: str, path: str, dirs: Dirs) -> str:
        pieces = syntax.ORIGINAL.split(text)
        if len(pieces) == 1:
            return text
        folder, name = os.path.split(path)
        lower = dirs[list(map(os.path.normpath, dirs)).index(os.path.normpath(folder)) + 1 :]
        original = self._disk.use(find, name, lower)
        inner = self._render(original, lower) if original else ""
        self._account(path, len(text) + len(inner) * (len(pieces) - 1))
        return inner.join(pieces)

    def _expand_includes(self, text: str, path: str, dirs: Dirs) -> list[str]:
        if "include" not in text:
            return [text]
        pieces: list[str] = []
        position, size = 0, len(text)
        for start, end, written, found in self._disk.use(_includes, text, path, dirs):
            self._disk.leave_loop_if_slow()
            if found:
                self._lookups = _within_lookups(self._lookups + len(dirs), path)
            included = self._render(found, dirs) if found else self._include(written, path, dirs)
            if included is None:  # the directive stays as text
                self._missed_an_include = True
                continue
            pieces += text[position:start], included
            position, size = end, size + len(included)
            if size > limits.RENDERED_CHARACTERS:
                break
        self._account(path, size)
        return [*pieces, text[position:]]

    def _include(self, written: str, path: str, dirs: Dirs) -> str | None:
        name = self._fill_name(written, path) if "{{" in written else written
        if name is None or len(name) > LONGEST_PATH or name.startswith("/") or "\0" in name:
            self._lookups = _within_lookups(self._lookups + 1, path)
            return None
        name, dirs = self._split_folder(name, dirs)
        self._lookups = _within_lookups(self._lookups + len(dirs), path)
        found = self._disk.use(find, name, dirs)
        return self._render(found, dirs) if found else None

    def _fill_name(self, written: str, path: str) -> str | None:
        def read_of(slot: re.Match[str]) -> Read:
            return slot[2], self._scopes[ord(slot[1]) - _FIRST_MARK], TEXT

        def fill(slot: re.Match[str]) -> str:
            value = self._observed[read_of(slot)]
            return "{{" + slot[2] + "}}" if value is None else str(value)[: LONGEST_PATH + 1]

        if len(written) > LONGEST_PATH:
            return None
        if not self._knows([read_of(slot) for slot in _SLOT.finditer(written)]):
            return None
        if len(name := _SLOT.sub(fill, written)) > LONGEST_PATH:
            return None
        steps, written_steps = name.split("/"), _SLOT.sub("x", written).split("/")
        if len(steps) != len(written_steps) or steps.count("..") != written_steps.count(".."):
            shown = _SLOT.sub(r"{{\2}}", written)
            raise TemplateError(
                f"{path}: a value would lead the include {shown!r} to another folder"
            )
        return name

    def _split_folder(self, name: str, dirs: Dirs) -> Place:
        """A folder in a name goes to the front of the directories, for nested includes too."""
        if "/" not in name:
            return name, dirs
        folder, name = os.path.split(name)
        if self._template.base or os.path.isabs(folder):
            roots: Dirs = (self._template.base or "/",)
        else:
            roots = tuple(filter(set(dirs).__contains__, self._template.dirs))
        return name, (*(os.path.join(root, folder) for root in roots), *dirs)

    def _scope(self, name: str, dirs: Dirs, beside: str | None) -> str:
        """The scope of a file's variables: that of its companion, if it has one."""
        if not (self._template.companions and name.endswith(".md")):
            return NO_SCOPE
        script = name.rpartition("/")[2].removesuffix(".md") + ".py"
        path = self._disk.use(find, script, (beside, *dirs) if beside else dirs)
        if path is None:
            return NO_SCOPE
        self._disk.follow(path)  # for a memoised function that renders this template
        scope = hashlib.blake2b(messages.pack((path, name, dirs)), digest_size=12).hexdigest()
        if scope not in self._companions:
            if len(self._scopes) == _MARKS:
                raise LimitExceeded(f"{path}: more than {_MARKS - 1:,} companions in one render")
            self._companions[scope] = path, name, dirs
            self._scopes.append(scope)
        return scope

    def _mark(self, text: str, scope: str) -> str:
        mark = "{{" + chr(_FIRST_MARK + self._scopes.index(scope))
        marked, count = _PLACEHOLDER.subn(mark, text, limits.PLACEHOLDERS + 1)
        self._count_placeholders(count)
        return marked

    def _knows(self, reads: list[Read]) -> bool:
        unknown = [read for read in reads if read not in self._observed]
        self._wanted |= dict.fromkeys(unknown)
        self._count_placeholders(len(self._wanted))
        return not unknown

    def _account(self, path: str, characters: int) -> None:
        """Bound one file's text, and all that is built on the way to the whole."""
        self._characters += characters
        most = limits.RENDERED_CHARACTERS
        if characters > most or self._characters > 8 * most:
            raise LimitExceeded(f"{path}: renders to more than {most:,} characters")
        if characters > limits.MEBIBYTE:
            self._disk.leave_loop()

    def _count_placeholders(self, count: int) -> None:
        if count > limits.PLACEHOLDERS:
            raise LimitExceeded(f"{self._template.name}: over {limits.PLACEHOLDERS:,} placeholders")

    def _slots(self, pieces: list[str]) -> tuple[list[str], list[tuple[int, str, str, bool]]]:
        parts: list[str] = []
        slots: list[tuple[int, str, str, bool]] = []
        run: list[str] = []  # the text since the last slot
        for piece in pieces:
            if "{" not in piece:
                run.append(piece)
                continue
            first, *rest = _SLOT.split(piece, limits.PLACEHOLDERS + 1)
            self._count_placeholders(len(slots) + len(rest) // 3)
            run.append(first)
            for mark, name, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
                parts += "".join(run), "{{" + name + "}}"
                scope = self._scopes[ord(mark) - _FIRST_MARK]
                is_required = bool(_MEANT_AS_PLACEHOLDER.fullmatch(name))
                slots.append((len(parts) - 1, name, scope, is_required))
                run = [after]
        return [*parts, "".join(run)], slots
