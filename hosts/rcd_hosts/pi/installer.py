"""`rcd install pi`: a copy of the extension, in the folder where Pi finds it by itself."""

import argparse
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from rcd_hosts.installing import Say
from rcd_protocol.errors import BadFile

SOURCE = Path(__file__).with_name("extension")
_ENTRY = "index.ts"
_MANIFEST = ".installed-by-rcd"  # the files that are ours, one a line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--agent-dir",
        metavar="DIR",
        default=os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent",
        help="Pi's agent directory (default: $PI_CODING_AGENT_DIR, or ~/.pi/agent)",
    )
    parser.epilog = "Pi's settings and rcd's sessions are not touched."


def install(args: argparse.Namespace, say: Say) -> None:
    folder = extension_folder(args)
    old = own_files(folder)
    files = {str(p.relative_to(SOURCE)): p.read_bytes() for p in SOURCE.rglob("*") if p.is_file()}
    # A list that is run without a shell. -P keeps modules in Pi's project from being imported.
    files["command.json"] = json.dumps([sys.executable, "-P", "-m", "rcd_daemon"]).encode()
    for name in files.keys() - old:
        if os.path.lexists(folder / name):
            raise BadFile(f"{folder / name} was not written by rcd; move it away first")
    # Listed first and with the entry last, so that an interrupted install is harmless.
    _write(folder / _MANIFEST, "\n".join(sorted(old | files.keys())).encode())
    for name in sorted(files, key=lambda name: name == _ENTRY):
        _write(folder / name, files[name])
    _remove(folder, old - files.keys())
    _write(folder / _MANIFEST, "\n".join(sorted(files)).encode())
    say(f"installed the extension in {folder}; start Pi, or run /reload in it")


def uninstall(args: argparse.Namespace, say: Say) -> None:
    folder = extension_folder(args)
    files = own_files(folder)
    if not files:
        say(f"the extension is not installed in {folder.parent}")
        return
    _remove(folder, files)
    _remove(folder, {_MANIFEST})
    kept = "; other files there were kept" if folder.exists() else ""
    say(f"removed the extension from {folder}{kept}")


def extension_folder(args: argparse.Namespace) -> Path:
    return Path(os.path.expanduser(args.agent_dir), "extensions", "rcd").absolute()


def own_files(folder: Path) -> set[str]:
    manifest = folder / _MANIFEST
    names = set(os.fsdecode(manifest.read_bytes()).splitlines()) if manifest.exists() else set()
    if any(os.path.isabs(name) or ".." in Path(name).parts for name in names):
        raise BadFile(f"{manifest} names files outside its folder; remove the folder yourself")
    return names - {""}


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(data)
    draft.replace(path)


def _remove(folder: Path, names: set[str]) -> None:
    """Removes the files, and the folders that this leaves empty."""
    for name in sorted(names, key=lambda name: name != _ENTRY):
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents:
            with suppress(OSError):
                (folder / parent).rmdir()
