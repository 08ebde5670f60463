"""Running a test in a network namespace of its own, which holds nothing but loopback."""

import fcntl
import functools
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.support.namespace import UNSHARE, require_namespaces

ROOT = Path(__file__).parents[3]
_INSIDE = "TESTS_OFFLINE"
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def offline(test):
    """For a module-level test that takes `tmp_path` and plain values. It starts its own daemon."""

    @functools.wraps(test)
    def outside(tmp_path, **plain):
        if os.environ.get(_INSIDE):
            assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == []
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            return test(tmp_path, **plain)
        require_namespaces()
        code = (
            f"import pathlib, sys, {test.__module__} as module\n"
            f"module.{test.__name__}(pathlib.Path(sys.argv[1]), **{plain})"
        )
        command = [*UNSHARE, "--net", sys.executable, "-c", code, tmp_path]
        env = os.environ | {_INSIDE: "1"}
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return None

    return outside
