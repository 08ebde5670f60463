"""Prompt templates and token counts, for which rcd has the logic itself."""

import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from rcd_client import Companion
from rcd_hosts.agent_zero.host import Function, Host, Part, UseStock
from rcd_hosts.agent_zero.parts.configs import EXTENSIBLE_SOURCES

# Agent Zero executes a companion anew for every render. For these, that changes nothing.
KNOWN_COMPANIONS = ("prompts/agent.system.main.tips.py", "prompts/agent.system.tool.call_sub.py")
# Variables of these names collide with the parameters of its own functions.
_RESERVED = frozenset({"file", "backup_dirs", "_content", "_file", "_source_file", "_source_dir"})
_INCLUDE = re.compile(r"{{\s*include")
# A shorter text is counted in process before a round trip would be over.
_SHORTEST_COUNTED = 512


def would_expand(text: str, names: Iterable[str]) -> bool:
    """Whether Agent Zero, which scans values for directives, might have gone on where rcd stopped.

    Whatever it would have expanded next is still in rcd's result, whole.
    """
    return "{{" in text and (
        _INCLUDE.search(text) is not None or any("{{" + name + "}}" in text for name in names)
    )


def _templates(host: Host) -> None:
    files, modules = import_module("helpers.files"), import_module("helpers.modules")

    def companion_class(path: str) -> Any:
        def load() -> Any:
            if not host.release.knows_file(path, KNOWN_COMPANIONS):
                return None
            return modules.load_classes_from_file(path, files.VariablesPlugin, False)[0]

        return host.memo("companion", load, files=[path], copy=False)

    def fill(call: Function, name: str, dirs: Any, encoding: str, variables: dict[str, Any]) -> Any:
        if encoding != "utf-8" or not _RESERVED.isdisjoint(variables) or not host.link.watches_root:
            raise UseStock
        names = [*variables]

        def run(companion: Companion) -> Any:
            if not (kind := companion_class(companion.path)):
                raise UseStock
            given = kind().get_variables(companion.template, companion.dirs, **variables)
            names.extend(given)
            return given

        result = call(name, dirs or (), variables, base=host.root, companion=run, keep_bom=True)
        if would_expand(result if type(result) is str else repr(result), names):
            raise UseStock
        return result

    render, parse = host.rcd.render, host.rcd.parse

    @host.patch(files, "read_prompt_file")
    def read_prompt_file(
        _: Function,
        /,
        _file: str,
        _directories: Any = None,
        _encoding: str = "utf-8",
        **variables: Any,
    ) -> Any:
        return fill(render, _file, _directories, _encoding, variables)

    @host.patch(files, "parse_file")
    def parse_file(
        _: Function,
        /,
        _filename: str,
        _directories: Any = None,
        _encoding: str = "utf-8",
        **variables: Any,
    ) -> Any:
        return fill(parse, _filename, _directories, _encoding, variables)


def _empty_hook_points(host: Host) -> None:
    host.patch_extensible(import_module("agent").Agent, "read_prompt")


def _tokens(host: Host) -> None:
    @host.patch(import_module("helpers.tokens"), "count_tokens")
    def count_tokens(stock: Function, text: str, encoding_name: str = "cl100k_base") -> Any:
        if not text or len(text) < _SHORTEST_COUNTED or encoding_name != "cl100k_base":
            return stock(text, encoding_name)
        return host.rcd.count_tokens(text)


PARTS = (
    Part(
        "prompt templates",
        _templates,
        ("helpers/files.py:read_prompt_file", "helpers/files.py:parse_file"),
    ),
    Part("the hooks of read_prompt", _empty_hook_points, EXTENSIBLE_SOURCES),
    Part("token counts", _tokens, ("helpers/tokens.py:count_tokens",)),
)
