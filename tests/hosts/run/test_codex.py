"""What Codex is started with, for each answer that it may give. Only loopback is ever called."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from rcd_hosts.run import codex
from rcd_hosts.run.launch import Launch
from tests.support.provider import Provider

SERVER = f"""#!{sys.executable}
import json, os, sys
if sys.argv[-1] != "app-server":
    print(json.loads(sys.argv[1].split("=", 2)[2]), flush=True)
    exit(bool(input()))
answers = json.loads(os.environ["ANSWERS"])
for line in sys.stdin:
    asked = json.loads(line)
    print(json.dumps({{"method": "notice"}}))
    print(json.dumps({{"id": asked["id"], "result": answers.get(asked["method"])}}), flush=True)
"""
DEFAULT = '--config=openai_base_url="via https://api.openai.com/v1"'


@pytest.fixture
def start(tmp_path):
    program = tmp_path / "codex"
    program.write_text(SERVER)
    program.chmod(0o755)

    def start(words, account=None, env=None, config=None, **settings):
        config = {"openai_base_url": None, **settings} if config is None else config
        answers = {
            "config/read": {"config": config},
            "account/read": {"account": account and {"type": account}},
        }
        env = {"ANSWERS": json.dumps(answers), "CODEX_HOME": str(tmp_path), **(env or {})}
        launch = Launch([str(program), *words], env)
        asyncio.run(codex.redirect(launch, 0, lambda upstream: f"via {upstream}"))
        assert (launch.command[1:] == words) == bool(launch.left_alone)
        return launch.left_alone[0] if launch.left_alone else launch.command[1:]

    return start


def test_the_default_host_is_used_only_with_an_api_key(start):
    key = {"CODEX_API_KEY": "made-up"}
    assert start([], "apiKey") == [DEFAULT]
    assert start(["exec", "hi"], "chatgpt", key) == [DEFAULT, "exec", "hi"]
    assert "not signed in with an API key" in start([], "chatgpt", key)  # only `exec` reads it
    assert "not signed in with an API key" in start([], None, {"OPENAI_API_KEY": "made-up"})


def test_the_override_follows_the_users_own(start):
    words = ["exec", "-c", "a=1", "-cb=2", "--", "-c is a prompt"]
    assert start(words, "apiKey") == [*words[:4], DEFAULT, *words[4:]]


@pytest.mark.parametrize(
    "words",
    [["--oss"], ["--remote=unix://"], ["exec", "--ignore-user-config"], ["-p", "missing"], ["-c"]],
)
def test_options_that_its_server_would_not_see_leave_it_alone(start, words):
    assert "Codex was left alone" in start(words, "apiKey")


@pytest.mark.parametrize(
    "provider",
    [
        {},
        {"base_url": "http://a.test", "aws": {"region": "r"}},
        {"base_url": "http://openai.azure.test"},
    ],
)
def test_a_provider_that_would_act_otherwise_is_left_alone(start, provider):
    assert "left alone" in start([], model_provider="own", model_providers={"own": provider})


def test_an_older_codex_is_left_alone(start):
    assert "did not report its settings" in start([], "apiKey", config={})


POST = """exec 3<>/dev/tcp/127.0.0.1/$1
printf 'POST /%s/x HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: 2\\r\\n\\r\\n{}' $2 >&3
head -1 <&3"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.usefixtures("start")
def test_the_base_url_in_its_arguments_serves_no_other_user(run):
    with Provider() as provider:
        answers = {"config/read": {"config": {"openai_base_url": provider.url}}}
        answers["account/read"] = {"account": None}
        with run.start("./codex", env={"ANSWERS": json.dumps(answers)}) as process:
            port, secret = process.stdout.readline().strip().rpartition(":")[2].split("/")
            statuses = [
                subprocess.check_output(
                    ["bash", "-c", POST, "-", port, secret], user=user, cwd="/"
                ).split()[1]
                for user in (65534, 0)
            ]
            process.communicate("\n")
    assert statuses == [b"403", b"404"]  # the second is the provider's
