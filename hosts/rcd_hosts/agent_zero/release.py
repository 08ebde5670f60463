"""Telling whether Agent Zero's code is the code that a part was written against.

A cached function's dependencies are stated by hand, so they hold only for source that was read.
A source is named `file:function`, which takes in all that it uses of the same file, or `file`.
"""

import ast
import hashlib
import os
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType

_DECORATOR_FILE = "helpers/extension.py"

Definitions = dict[str, tuple[str, set[str]]]  # by name: the source, and the names that it uses


class Release:
    def __init__(
        self, root: str, digests: Mapping[str, str], on_changed_file: Callable[[str], None]
    ) -> None:
        self._root = root
        self._digests = digests
        self._on_changed_file = on_changed_file
        self.knows_code = lru_cache(maxsize=256)(self._knows_code)

    def knows(self, source: str) -> bool:
        return self.digest(source) == self._digests[source] and not self._is_replaced(source)

    def knows_file(self, path: str, among: tuple[str, ...], function: str = "") -> bool:
        """Whether the file, or that function in it, is among these sources and as it was read."""
        file = os.path.relpath(path, self._root)
        source = file if file in among else f"{file}:{function}"
        if source not in among:
            return False
        if not (known := self.knows(source)):
            self._on_changed_file(source)
        return known

    def digest(self, source: str) -> str | None:
        """None if there is no such file or function."""
        file, _, name = source.partition(":")
        try:
            text = Path(self._root, file).read_text("utf-8")
            if name:
                definitions = _definitions(text)
                text = "\n".join(definitions[each][0] for each in _used_by(name, definitions))
        except (OSError, KeyError, SyntaxError, ValueError):
            return None
        return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()

    def _knows_code(self, code: CodeType | None, among: tuple[str, ...]) -> bool:
        return code is not None and self.knows_file(code.co_filename, among, code.co_qualname)

    def _is_replaced(self, source: str) -> bool:
        """Whether another plugin has patched the function, or one that it uses."""
        file, _, name = source.partition(":")
        module = sys.modules.get(file.removesuffix(".py").replace("/", "."))
        if not (name and module):
            return False
        homes = [os.path.join(self._root, each) for each in (file, _DECORATOR_FILE)]
        for used in _used_by(name, _definitions(Path(homes[0]).read_text("utf-8"))):
            owner, _, attribute = used.rpartition(".")
            live = getattr(getattr(module, owner, module), attribute, None)
            if isinstance(live, FunctionType) and live.__code__.co_filename not in homes:
                return True
        return False


def _used_by(name: str, definitions: Definitions) -> list[str]:
    found = [name]
    for each in found:
        found += sorted(definitions[each][1].intersection(definitions).difference(found))
    return found


@lru_cache(maxsize=32)
def _definitions(text: str) -> Definitions:
    """A module's functions, methods, classes and constants."""
    lines = text.split("\n")
    found: Definitions = {}

    def add(name: str, node: ast.stmt, owner: str = "") -> None:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        uses = set()
        for each in ast.walk(node):
            match each:
                case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=method):
                    uses.add(f"{owner}.{method}")
                case ast.Name(id=used):
                    uses.add(used)
        found[name] = "\n".join(lines[first - 1 : node.end_lineno]), uses

    for node in ast.parse(text).body:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                add(name, node)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                add(name, node)
            case ast.ClassDef(name=name):
                add(name, node)
                for member in node.body:
                    if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
                        add(f"{name}.{member.name}", member, owner=name)
    return found
