"""What `rcd doctor` checks of the units."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from rcd_daemon.cli.systemd.installer import UNITS, systemctl, unit_text
from rcd_hosts.installing import FAULT, NOTE, OK, Finding
from rcd_protocol import location


def check() -> Iterator[Finding]:
    paths = [Path(location.unit_directory(), name) for name in UNITS]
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
    elif any(text != unit_text(name, sys.executable) for name, text in texts.items()):
        yield Finding(NOTE, "they were written for another installation or environment", install)
    if location.socket_path() != location.default_socket_path():
        yield Finding(NOTE, "clients with this RCD_SOCKET do not use them", "unset RCD_SOCKET")
    if failure := systemctl("show-environment"):
        yield Finding(NOTE, f"systemd cannot be reached: {failure}", f"{install} from a login")
    elif systemctl("is-active", "--quiet", "rcd.socket"):
        yield Finding(FAULT, "rcd.socket is not active", install)
    else:
        yield Finding(OK, "rcd.socket is active")
