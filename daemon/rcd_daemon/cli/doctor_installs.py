"""What `rcd doctor` checks of the things that `rcd install` sets up."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from shlex import quote

from rcd_client.hosts.agent_zero.digests import DIGESTS
from rcd_client.hosts.agent_zero.release import Release
from rcd_daemon.cli.doctor_checks import FAULT, NOTE, OK, Finding
from rcd_daemon.cli.installers import agent_zero, pi, systemd
from rcd_protocol import __version__, location


def units() -> Iterator[Finding]:
    paths = [Path(location.unit_directory(), name) for name in systemd.UNITS]
    install = "run `rcd install systemd`"
    if not any(map(Path.exists, paths)):
        yield Finding(OK, "not installed, so clients start the daemon")
        return
    if missing := [path for path in paths if not path.exists()]:
        yield Finding(FAULT, f"{missing[0]} is missing", install)
        return
    texts = {path.name: path.read_text("utf-8", "replace") for path in paths}
    program = re.search(r"(?m)^ExecStart=(/\S+)", texts["rcd.service"])
    if program and not os.access(program[1], os.X_OK):
        yield Finding(FAULT, f"rcd.service runs {program[1]}, which is gone", install)
    elif any(text != systemd.unit_text(name, sys.executable) for name, text in texts.items()):
        yield Finding(NOTE, "they were written for another installation or environment", install)
    if location.socket_path() != location.default_socket_path():
        yield Finding(NOTE, "clients with this RCD_SOCKET do not use them", "unset RCD_SOCKET")
    if failure := systemd._systemctl("show-environment"):
        yield Finding(NOTE, f"systemd cannot be reached: {failure}", f"{install} from a login")
    elif systemd._systemctl("is-active", "--quiet", "rcd.socket"):
        yield Finding(FAULT, "rcd.socket is not active", install)
    else:
        yield Finding(OK, "rcd.socket is active")


def pi_extension(args: argparse.Namespace) -> Iterator[Finding]:
    folder = pi._folder(args)
    install = f"run `rcd install pi --agent-dir {quote(str(folder.parents[1]))}`"
    if not (files := pi._own_files(folder)):
        yield Finding(OK, f"the extension is not installed in {folder.parent}")
    elif missing := sorted(name for name in files if not (folder / name).is_file()):
        yield Finding(FAULT, f"{folder / missing[0]} is missing", install)
    elif not os.access(python := _first_word(folder / "command.json"), os.X_OK):
        yield Finding(FAULT, f"the extension starts rcd with {python!r}, which is gone", install)
    elif _differs(pi.SOURCE, folder, "*.ts"):
        yield Finding(NOTE, f"{folder} is not this release's extension", install)
    else:
        yield Finding(OK, f"the extension in {folder} is current")


def agent_zero_plugin(root: Path) -> Iterator[Finding]:
    plugin = agent_zero._plugin_folder(root)
    install = f"run `rcd install agent-zero {quote(str(root))}`"
    if not plugin.exists():
        yield Finding(FAULT, f"the plugin is not installed in {root}", install)
        return
    packages = ("rcd_protocol", "rcd_client", "rcd_daemon")
    if any(_differs(agent_zero._location(p), plugin / "lib" / p, "*.py") for p in packages):
        yield Finding(NOTE, f"{plugin} is not a whole copy of this rcd ({__version__})", install)
    else:
        yield Finding(OK, f"the plugin in {plugin} is current")
    if (plugin / ".toggle-0").exists():
        yield Finding(NOTE, "the plugin is switched off", "enable it in Agent Zero's settings")
    if (root / "agent.py").exists():  # outside its container, only usr/ is there
        release = Release(str(root), DIGESTS, lambda _: None)
        if changed := [source for source in DIGESTS if not release.knows(source)]:
            message = f"Agent Zero's code differs from what rcd knows, as in {changed[0]}"
            yield Finding(NOTE, f"{message}; such parts run uncached", "upgrade rcd")


def _first_word(command_file: Path) -> str:
    try:
        return str(json.loads(command_file.read_bytes())[0])
    except (ValueError, LookupError, TypeError):
        return ""


def _differs(source: Path, copy: Path, pattern: str) -> bool:
    pairs = ((path, copy / path.relative_to(source)) for path in source.rglob(pattern))
    return not all(new.is_file() and new.read_bytes() == old.read_bytes() for old, new in pairs)
