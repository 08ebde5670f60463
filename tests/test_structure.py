"""Imports go one way: daemon to client to protocol."""

import ast
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(folder):
    """Each source file under a folder, with the modules that it imports anywhere in it."""
    paths = [path for path in (ROOT / folder).rglob("*.py") if "node_modules" not in path.parts]
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [("protocol", {"rcd_protocol"}), ("client", {"rcd_protocol", "rcd_client"})],
)
def test_protocol_and_client_need_only_msgpack(folder, allowed):
    allowed = allowed | {"msgpack"} | sys.stdlib_module_names
    for path, module in imports(folder):
        package = module.partition(".")[0]
        if path.match("plugin/rcd.py"):  # a program of its own, which nothing imports
            continue
        # An adapter imports its host.
        assert package in allowed or ("hosts" in path.parts and package != "rcd_daemon"), path


def test_in_the_daemon_only_the_command_line_uses_the_client():
    for path, module in imports("daemon"):
        if "cli" not in path.parts and path.name != "__main__.py":
            assert not module.startswith(("rcd_client", "rcd_daemon.cli")), path


@pytest.mark.parametrize("folder", ["watch", "cache", "formats", "templates", "tokens", "sessions"])
def test_the_logic_knows_nothing_of_the_server(folder):
    for path, module in imports(f"daemon/rcd_daemon/{folder}"):
        assert not module.startswith(("rcd_daemon.server", "rcd_daemon.areas")), path
