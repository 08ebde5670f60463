"""FUSE and overlay mounts, for tests that run in a namespace of their own."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.daemon import wait_until
from tests.support.namespace import mount

needs_fuse = pytest.mark.skipif(
    not (shutil.which("bindfs") and os.access("/dev/fuse", os.R_OK | os.W_OK)),
    reason="needs bindfs (apt install bindfs) and access to /dev/fuse",
)


@contextmanager
def fuse(source, point, cache_seconds=0):
    """Show `source` at `point`, and yield the server. Afterwards the mount is left dead."""
    point.mkdir(parents=True, exist_ok=True)
    options = f"attr_timeout={cache_seconds},entry_timeout={cache_seconds}"
    with subprocess.Popen(
        ["bindfs", "-f", "--no-allow-other", "-o", options, source, point]
    ) as server:
        try:
            wait_until(lambda: server.poll() is not None or os.path.ismount(point))
            assert server.poll() is None, "bindfs could not mount"
            yield server
        finally:
            server.kill()


def overlay(lower):
    """An overlay of `lower`. Its own folders are made beside that one."""
    upper, work, merged = map(lower.with_name, ("upper", "work", "merged"))
    for folder in (upper, work, merged):
        folder.mkdir()
    layers = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr"
    mount("-t", "overlay", "-o", layers, "none", merged)
    return merged
