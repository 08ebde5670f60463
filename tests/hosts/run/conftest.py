import os
import subprocess

import pytest

from tests.support.daemon import RCD


class Runner:
    """`rcd run` in an empty folder, without the provider settings of whoever runs the tests."""

    def __init__(self, daemon, folder):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), **daemon.settings}
        self.env["XDG_RUNTIME_DIR"] = str(daemon.home)

    def start(self, *words, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = pipes | {"cwd": self.folder, "text": True} | options
        command = [*RCD, "run", *map(str, words)]
        return subprocess.Popen(command, env=self.env | (env or {}), **options)

    def __call__(self, *words, input="", **options):
        with self.start(*words, **options) as process:
            output = process.communicate(input)
        return subprocess.CompletedProcess(words, process.returncode, *output)


@pytest.fixture
def run(request, tmp_path):
    name = "daemon" if "daemon" in request.fixturenames else "shared_daemon"
    return Runner(request.getfixturevalue(name), tmp_path)
