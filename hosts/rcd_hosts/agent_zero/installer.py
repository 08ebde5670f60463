"""`rcd install agent-zero`: the plugin, with all of rcd that it needs to run."""

import argparse
import importlib.util
import shutil
import tempfile
from pathlib import Path

from rcd_hosts.installing import Say
from rcd_protocol import __version__
from rcd_protocol.errors import BadFile

_MARK = "# Written by `rcd install agent-zero`, which replaces this whole folder.\n"
PACKAGES = ("rcd_protocol", "rcd_client", "rcd_hosts", "rcd_daemon")
# Each runs under any Python from 3.11 on. Agent Zero brings tiktoken, PyYAML and rich itself.
_LIBRARY = (
    *PACKAGES,
    "cachetools",
    "dotenv",
    "fastokens",
    "inotify_simple",
    "msgpack",
    "simpleeval",
    "splintr",
)
# At boot; when the plugin is enabled or added; and before a prompt, should both have been missed.
_HOOK_POINTS = (
    "startup_migration",
    "_functions/helpers/plugins/after_plugin_change/end",
    "message_loop_start",
)
_TOGGLES = ".toggle-[01]"
_NO_BYTECODE = shutil.ignore_patterns("__pycache__")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "root", type=Path, metavar="ROOT", help="Agent Zero's folder, which holds usr/ (/a0)"
    )


def install(args: argparse.Namespace, say: Say) -> None:
    plugin = plugin_folder(args.root)
    plugin.parent.mkdir(exist_ok=True)
    # Agent Zero passes over a folder whose name starts with a dot, so it sees no half of a plugin.
    with tempfile.TemporaryDirectory(prefix=".rcd-", dir=plugin.parent) as scratch:
        draft = Path(scratch, "new")
        _assemble(draft)
        if plugin.exists():
            for toggle in plugin.glob(_TOGGLES):
                shutil.copy(toggle, draft)
            plugin.rename(Path(scratch, "old"))
        draft.rename(plugin)
    (plugin / "hooks.py").touch()  # one of the files that a running Agent Zero watches
    say(f"installed {plugin}")


def uninstall(args: argparse.Namespace, say: Say) -> None:
    plugin = plugin_folder(args.root)
    if not plugin.exists():
        say("the plugin is not installed")
        return
    (plugin / "plugin.yaml").unlink()  # first, so that it is no plugin once Agent Zero looks
    shutil.rmtree(plugin)
    say(f"removed {plugin}")


def plugin_folder(root: Path) -> Path:
    if not (root / "usr").is_dir() or not any(map(Path.exists, _signs_of_agent_zero(root))):
        raise BadFile(f"{root} is not Agent Zero's folder, which has usr/ and agent.py in it")
    plugin = root.absolute() / "usr" / "plugins" / "rcd"
    manifest = plugin / "plugin.yaml"
    is_ours = manifest.is_file() and manifest.read_bytes().startswith(_MARK.encode())
    if plugin.exists() and not is_ours:
        raise BadFile(f"{plugin} was not written by rcd, so it is left alone; move it away first")
    return plugin


def _signs_of_agent_zero(root: Path) -> tuple[Path, ...]:
    return root / "agent.py", root / "usr" / "plugins"  # outside its container, only usr/ is there


def _assemble(plugin: Path) -> None:
    shutil.copytree(Path(__file__).with_name("plugin"), plugin, ignore=_NO_BYTECODE)
    (plugin / "__init__.py").unlink()
    manifest, extension = plugin / "plugin.yaml", plugin / "extension.py"
    manifest.write_text(f"{_MARK}{manifest.read_text('utf-8')}version: {__version__}\n", "utf-8")
    for point in _HOOK_POINTS:
        folder = plugin / "extensions" / "python" / point
        folder.mkdir(parents=True)
        shutil.copy(extension, folder / "_90_rcd.py")
    extension.unlink()
    (plugin / "lib").mkdir()
    for source in map(package_path, _LIBRARY):
        if source.is_dir():
            shutil.copytree(source, plugin / "lib" / source.name, ignore=_NO_BYTECODE)
        else:
            shutil.copy(source, plugin / "lib")


def package_path(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    if not (spec and spec.origin):
        raise BadFile(f"{module} is missing from rcd's environment; install rcd again")
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
