"""Running a test in a user and mount namespace of its own, where it may mount things."""

import functools
import os
import subprocess
import sys

import pytest

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_INSIDE = "TESTS_IN_NAMESPACE"


@functools.cache
def _can_unshare():
    try:
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def require_namespaces():
    if not _can_unshare():
        pytest.skip("this machine does not allow user namespaces")


def in_namespace(test):
    """For a module-level test that takes `tmp_path`, and perhaps `long`. It starts its daemon."""

    @functools.wraps(test)
    def outside(tmp_path, **plain):
        if os.environ.get(_INSIDE):
            return test(tmp_path, **plain)
        require_namespaces()
        code = (
            f"import pathlib, sys, {test.__module__} as module\n"
            f"module.{test.__name__}(pathlib.Path(sys.argv[1]), **{plain})"
        )
        root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        command = [*UNSHARE, sys.executable, "-c", code, tmp_path]
        env = os.environ | {_INSIDE: "1"}
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return None

    return outside


def mount(*args):
    assert os.environ.get(_INSIDE), "mount only inside a test's own namespace"
    subprocess.run(["mount", *map(str, args)], check=True)
