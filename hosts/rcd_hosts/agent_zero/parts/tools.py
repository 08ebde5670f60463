"""The texts and schemas of tools."""

import glob
import os
from collections.abc import Callable
from functools import lru_cache, wraps
from importlib import import_module
from typing import Any

from rcd_client.copying import copier
from rcd_hosts.agent_zero.host import Function, Host, Part, UseStock

_REMOTE_TOOLS_HOOK = (
    "plugins/_a0_connector/extensions/python/_functions/_11_tools_prompt/build_prompt/end/"
    "_70_include_remote_tool_stubs.py"
)


def _by_text(size: int) -> Function:
    """The fast form of functions that depend on their texts alone, and so on no file."""

    @lru_cache(maxsize=size)
    def copies(stock: Function, /, *texts: str, **more: str) -> Callable[[], Any]:
        return copier(stock(*texts, **more))

    return lambda *args, **kwargs: copies(*args, **kwargs)()


def _remote_tools(host: Host) -> None:
    """Cutting unconnected tools out of the list takes a third of what is left of a prompt."""
    path, by_text = os.path.join(host.root, _REMOTE_TOOLS_HOOK), _by_text(64)
    modules = import_module("helpers.modules")
    stock = modules.import_module

    # An extension has no lasting module: Agent Zero loads its file anew from time to time.
    @wraps(stock)
    def load(file_path: str) -> Any:
        module = stock(file_path)
        if file_path == path and host.release.knows_file(path, (_REMOTE_TOOLS_HOOK,)):
            module._remove_prompt = host.guard(module._remove_prompt, by_text)
        return module

    host.replace(modules, "import_module", load)


def _mcp_prompt(host: Host) -> None:
    @host.patch(import_module("helpers.mcp_handler").MCPConfig, "get_tools_prompt")
    def get_tools_prompt(stock: Function, config: Any, server_name: str = "") -> Any:
        def state() -> object:
            with config._MCPConfig__lock:  # servers that are starting hold it
                servers = list(config.servers)
            return "mcp", server_name, [(s.name, s.description, s.get_tools()) for s in servers]

        return host.memo(state, lambda: stock(config, server_name))


def _native_tools(host: Host) -> None:
    module, by_text = import_module("helpers.responses_tools"), _by_text(2048)
    for name in ("_tool_name_from_prompt", "_description_from_prompt", "_schema_from_prompt"):
        host.patch(module, name)(by_text)


def _tool_files(host: Host) -> None:
    files = import_module("helpers.files")

    @host.patch(files, "get_unique_filenames_in_dirs")
    def unique_filenames(
        stock: Function, dir_paths: list[str], pattern: str = "*", type: str = "file"
    ) -> Any:
        if not host.link.watches_root:
            raise UseStock

        def compute() -> Any:
            dirs = list(map(files.get_abs_path, dir_paths))
            if "/" in pattern or any(map(glob.has_magic, dirs)):
                raise UseStock
            host.rcd.watch(dirs=dirs)
            # A name may be a symlink, whose target can come and go.
            host.rcd.watch(exists=[p for d in dirs for p in glob.glob(os.path.join(d, pattern))])
            return stock(dir_paths, pattern, type)

        return host.memo(("unique names", dir_paths, pattern, type), compute)


PARTS = (
    Part("the remote tools", _remote_tools, (_REMOTE_TOOLS_HOOK,)),
    Part("the list of tools", _tool_files, ("helpers/files.py:get_unique_filenames_in_dirs",)),
    Part("the MCP prompt", _mcp_prompt, ("helpers/mcp_handler.py:MCPConfig.get_tools_prompt",)),
    Part(
        "native tool schemas",
        _native_tools,
        (
            "helpers/responses_tools.py:_tool_name_from_prompt",
            "helpers/responses_tools.py:_description_from_prompt",
            "helpers/responses_tools.py:_schema_from_prompt",
        ),
    ),
)
