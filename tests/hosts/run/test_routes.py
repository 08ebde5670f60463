"""A request comes through rcd, and goes to the host that it would have gone to anyway."""

import json
import re
import shutil
import ssl
import subprocess
import sys

import pytest

from tests.support import reader
from tests.support.daemon import Daemon, wait_until
from tests.support.files import write_tree
from tests.support.namespace import UNSHARE, require_namespaces
from tests.support.provider import Provider

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
PYTHON = (
    f"import asyncio, os, sys\nbody, url = {BODY}, sys.argv[-1] + '/v1/chat/completions?key=k'\n"
)
NODE = f"""
const url = process.argv.at(-1) + "/v1/chat/completions?key=k";
const init = {{ method: "POST", body: JSON.stringify({json.dumps(BODY)}) }};
"""
SENDERS = {
    "httpx": "import httpx2; print(httpx2.post(url, json=body).text)",
    "async": "import httpx2 as h\nprint(asyncio.run(h.AsyncClient().post(url, json=body)).text)",
    "aiohttp": """import aiohttp
async def main():
    async with aiohttp.ClientSession() as http, http.post(url, json=body) as reply:
        print(await reply.text())
asyncio.run(main())""",
    "fetch": "fetch(url, init).then((reply) => reply.text()).then(console.log)",
    "fetch-request": "fetch(new Request(url, init)).then((r) => r.text()).then(console.log)",
}
# Takes no hook, like a program in Go or Rust.
NATIVE = f"""
import json, os, urllib.request
url = os.environ["OPENAI_BASE_URL"].rstrip("/") + "/chat/completions"
urllib.request.urlopen(url, json.dumps({BODY}).encode()).read()
"""
CAME_THROUGH = "rcd: 1 model call;"


def program(sender):
    if not sender.startswith("fetch"):
        return [sys.executable, "-c", PYTHON + SENDERS[sender]]
    if not shutil.which("node"):
        pytest.skip("there is no node")
    return ["node", "-e", NODE + SENDERS[sender]]


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def other():
    with Provider() as provider:
        yield provider


@pytest.mark.parametrize("sender", SENDERS)
def test_a_url_in_the_programs_code_is_followed(run, provider, other, sender):
    done = run("--", *program(sender), provider.url, env={"OPENAI_BASE_URL": other.url})
    assert done.stderr.startswith(CAME_THROUGH), done.stderr
    assert json.loads(done.stdout)["choices"][0]["message"]["content"] == "ok"
    assert [headers["host"] for headers in provider.headers] == [provider.url.split("/")[2]]
    assert other.requests == []


def test_a_variable_leads_to_the_value_that_it_had(run, provider):
    env = {"OPENAI_BASE_URL": provider.url + "/v1/"}
    done = run("--", sys.executable, "-I", "-c", NATIVE + "print(url)", env=env)
    assert done.stderr.startswith(CAME_THROUGH) and len(provider.requests) == 1
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\w{32}/v1/chat/completions\n", done.stdout)


@pytest.mark.parametrize(
    ("choice", "is_set"),
    [
        ("dotenv.load_dotenv('.env'); url = os.environ['OPENAI_BASE_URL']", False),
        ("dotenv.load_dotenv('.env', override=True); url = os.environ['OPENAI_BASE_URL']", True),
        ("url = os.environ.get('OPENAI_BASE_URL', sys.argv[1])", False),
    ],
)
def test_the_programs_own_choice_of_host_stands(run, provider, other, choice, is_set):
    write_tree(run.folder, {".env": f"\ufeff# Ours\r\nOPENAI_BASE_URL = {provider.url}\r\n"})
    code = f"""import dotenv, openai, os, sys
{choice}
assert url == sys.argv[1]
openai.OpenAI(base_url=url, api_key="secret").chat.completions.create(**{BODY})"""
    env = {"OPENAI_BASE_URL": other.url} if is_set else {}
    done = run("--", sys.executable, "-c", code, provider.url, env=env)
    assert done.stderr.startswith(CAME_THROUGH), done.stderr
    assert [headers["authorization"] for headers in provider.headers] == ["Bearer secret"]
    assert other.requests == []


def environment_of(run, name, **env):
    """What a program of this name is given, and rcd's closing line."""
    write_tree(run.folder, {name: "#!/bin/sh\nenv -0"})
    (run.folder / name).chmod(0o755)
    done = run("--", f"./{name}", env=env)
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1]), done.stderr


@pytest.mark.parametrize("name", ["agent", "aider", "claude", "gemini", "opencode", "qwen"])
def test_no_base_url_is_made_up(run, name):
    env, _ = environment_of(run, name)
    assert [variable for variable in env if "BASE" in variable] == []


def test_claude_code_is_told_how_to_come_through(run):
    assert "set it to https://api.anthropic.com" in environment_of(run, "claude")[1]


def test_settings_in_the_variables_that_rcd_uses_are_kept(run):
    given = {"PYTHONPATH": "/mine", "NODE_OPTIONS": "--no-warnings"}
    env, _ = environment_of(run, "agent", **given)
    assert env["PYTHONPATH"].endswith(":/mine") and env["NODE_OPTIONS"].endswith(" --no-warnings")
    env, _ = environment_of(run, "opencode", OPENCODE_CONFIG_CONTENT='{"plugin":["a"],"model":"m"}')
    config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["plugin"][0], len(config["plugin"])) == ("m", "a", 2)
    env, closing = environment_of(run, "opencode", OPENCODE_CONFIG_CONTENT="// mine\n{}")
    assert env["OPENCODE_CONFIG_CONTENT"] == "// mine\n{}" and "not a plain JSON" in closing


@pytest.mark.parametrize(
    "value", ["localhost:9", "http://me:secret@127.0.0.1:9", "http://127.0.0.1:9/?key=secret"]
)
def test_a_value_that_cannot_be_served_is_left_alone(run, value):
    env, closing = environment_of(run, "agent", OPENAI_BASE_URL=value)
    assert env["OPENAI_BASE_URL"] == value
    assert "OPENAI_BASE_URL" in closing and "secret" not in closing


def test_an_http_proxy_is_not_sent_what_is_meant_for_rcd(run, provider, other):
    env = {"OPENAI_BASE_URL": provider.url, "http_proxy": other.url, "NO_PROXY": "example.test"}
    done = run("--", sys.executable, "-c", NATIVE + "print(os.environ['no_proxy'])", env=env)
    assert done.stdout == "example.test,127.0.0.1\n"
    assert (len(provider.requests), len(other.requests)) == (1, 0)

    write_tree(run.folder, {".env": f"HTTP_PROXY={other.url}"})
    env, closing = environment_of(run, "agent", OPENAI_BASE_URL=provider.url)
    assert env["OPENAI_BASE_URL"] == provider.url and ".env sets an HTTP proxy" in closing


@pytest.mark.parametrize("sender", ["httpx", "aiohttp"])
def test_a_client_with_a_proxy_of_its_own_keeps_it(run, provider, other, sender):
    *words, code = program(sender)
    code = code.replace("json=body", "json=body, proxy=sys.argv[1]")
    done = run("--", *words, code, other.url, provider.url)
    assert done.stderr.startswith("rcd: no request came through"), done.stderr
    assert [headers["host"] for headers in other.headers] == [provider.url.split("/")[2]]
    assert provider.requests == []


def test_a_dispatcher_of_the_programs_own_sees_the_programs_url(run, provider):
    *words, _ = program("fetch")
    code = """const dispatch = (sent) => { console.log(String(sent.origin)); process.exit() };
        fetch(url, { ...init, dispatcher: { dispatch } })"""
    assert run("--", *words, NODE + code, provider.url).stdout == provider.url + "\n"


@pytest.mark.parametrize("rcd_trusts_it", [True, False])
def test_a_host_that_only_the_program_trusts_is_left_to_it(run, rcd_trusts_it):
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=run.folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(run.folder / "cert.pem", run.folder / "key.pem")
    provider = Provider()
    provider._server.socket = context.wrap_socket(provider._server.socket, server_side=True)
    *words, code = program("httpx")
    code = code.replace(
        "json=body", "json=body, verify=__import__('ssl').create_default_context(cafile='cert.pem')"
    )
    env = {"SSL_CERT_FILE": "cert.pem"} if rcd_trusts_it else {}
    with provider:
        done = run("--", *words, code, provider.url.replace("http", "https"), env=env)
    assert len(provider.requests) == 1
    assert (CAME_THROUGH if rcd_trusts_it else "could not make a trusted connection") in done.stderr


@pytest.mark.parametrize("sender", ["httpx", "fetch"])
def test_a_program_that_outlives_the_command_goes_straight_to_its_host(run, provider, sender):
    later = '(while [ ! -e go ]; do sleep 0.02; done; "$@") >/dev/null 2>&1 &'
    assert run("--", "sh", "-c", later, "sh", *program(sender), provider.url).returncode == 0
    (run.folder / "go").touch()
    wait_until(lambda: provider.requests)
    assert provider.requests == [BODY]


def test_a_sandbox_with_its_own_network_is_not_sent_to_ours(run, provider):
    require_namespaces()
    ask = f"""import os, socket
line = socket.socket(socket.AF_UNIX)
line.connect(os.environ["RCD_RUN_SOCKET"])
line.sendall(b"{provider.url}/v1/messages\\n")
print(bool(line.recv(99)))"""
    sandboxes = ([], [*UNSHARE, "--net"])
    printed = [run("--", *sandbox, sys.executable, "-c", ask).stdout for sandbox in sandboxes]
    assert printed == ["True\n", "False\n"]


def test_the_users_sitecustomize_still_loads(run):
    write_tree(run.folder, {"mine/sitecustomize.py": "mark = 'mine'"})
    code = "import sitecustomize, sys; print(sitecustomize.mark, 'rcd_hosts' in str(sys.path))"
    done = run("--", sys.executable, "-c", code, env={"PYTHONPATH": "mine"})
    assert done.stdout == "mine False\n"


CONVERSATION = """
import openai, sys
llm = openai.OpenAI(base_url=sys.argv[1], api_key="k")
rules = "".join(f"- Rule {n} holds.\\n" for n in range(300))
history = []
for added in ("", "- Be brief.\\n"):
    history.append({"role": "user", "content": "Go on. " * 300})
    messages = [{"role": "system", "content": added + rules}, *history]
    llm.chat.completions.create(model="m", messages=messages)
    history.append({"role": "assistant", "content": "ok"})
"""


def test_a_new_rule_keeps_the_prefix_and_the_closing_line_counts_it(run, daemon, rcd, provider):
    write_tree(run.folder, {"billing.py": CONVERSATION})
    done = run("--", sys.executable, "billing.py", provider.url)
    first, second = (reader.read("openai-chat", body) for body in provider.requests)
    assert second.pin == first.pin and second.prompt == "- Be brief.\n" + first.pin
    read, total = provider.counts[1][0], sum(map(sum, provider.counts))
    said = re.fullmatch(r"rcd: 2 model calls; no price .* input cost (\d+)% of .*\n", done.stderr)
    assert abs(int(said[1]) - 100 * (1 - 0.9 * read / total)) < 2
    assert [(row["agent"], row["turns"]) for row in rcd.list_sessions()] == [("billing", 2)]


def test_observing_changes_nothing(run, provider):
    done = run("--observe", "--", sys.executable, "-c", CONVERSATION, provider.url)
    assert provider.requests[1]["messages"][0]["content"].startswith("- Be brief.")
    assert done.stderr.startswith("rcd: 2 model calls, observed only;")


def test_without_a_daemon_requests_go_as_written(run, provider):
    with Daemon(RCD_AUTOSTART="0") as absent:
        done = run("--", *program("httpx"), provider.url, env=absent.settings)
    assert provider.requests == [BODY] and done.returncode == 0
    assert done.stderr.splitlines()[-1].startswith("rcd: 1 model call went as written")


def test_the_closing_line_is_in_money_where_the_price_is_known(run, daemon, rcd, provider):
    script = CONVERSATION.replace('model="m"', 'model="gpt-5.2"')
    done = run("--", sys.executable, "-c", script, provider.url)
    total = rcd.report()["total"]
    spent, saved = total["spent"], total["without_rcd"] - total["spent"]
    said = f"rcd: 2 model calls; about ${spent:.4f} spent. rcd saved ${saved:.4f} ("
    assert saved > 0 and done.stderr.startswith(said)
