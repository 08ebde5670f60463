"""Real Pi, offline, in a scratch home, driven through its RPC mode."""

import json
import os
import queue
import random
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from pathlib import Path

from tests.support import reader
from tests.support.provider import Provider
from tests.support.provider_rules import flatten

HERE = Path(__file__).parent
TOOLS = HERE.parents[2] / "hosts"
MODULES = Path(os.environ.get("PI_NODE_MODULES") or TOOLS / "node_modules")
CLI = MODULES / "@earendil-works" / "pi-coding-agent" / "dist" / "bundle" / "cli.js"
OTHER = HERE / "other_extension.js"

CHAT, RESPONSES, ANTHROPIC = "openai-completions", "openai-responses", "anthropic-messages"
AZURE, MISTRAL = "azure-openai-responses", "mistral-conversations"
GEMINI, BEDROCK = "google-generative-ai", "bedrock-converse-stream"
_PATIENCE_SECONDS = 60
_WORDS = "build check review the a file test plan with for data report and from each when".split()  # noqa: SIM905


@cache
def missing():
    """Why Pi cannot be run, or None."""
    if not CLI.exists():
        return "Pi is not installed: run `npm ci --ignore-scripts` in hosts/"
    if shutil.which("node"):
        version = subprocess.check_output(["node", "-p", "process.versions.node"], text=True)
        if tuple(map(int, version.split(".")[:2])) >= (22, 19):
            return None
    return "Pi needs Node 22.19 or later on PATH"


@cache
def default_models():
    """Each provider's default model, as Pi's catalog describes it."""
    packages = MODULES / "@earendil-works"
    code = f"""
    import {{ MODELS }} from "{packages}/pi-ai/dist/models.generated.js";
    import * as resolver from "{packages}/pi-coding-agent/dist/core/model-resolver.js";
    const defaults = Object.entries(resolver.defaultModelPerProvider);
    const models = defaults.map(([provider, id]) => [provider, MODELS[provider]?.[id]]);
    console.log(JSON.stringify(Object.fromEntries(models)));
    """
    return json.loads(subprocess.check_output(["node", "--input-type=module", "-e", code]))


def prose(seed, characters):
    words = random.Random(seed).choices(_WORDS, k=characters)
    return " ".join(words)[: characters - 1] + "."


def overview(turn):
    """What a workflow extension adds to the prompt: some of it steady, some new on each turn."""
    return "\n".join(
        [
            "<session-overview>",
            "## CURRENT TASK",
            "Review the notes.",
            "",
            "## GIT STATUS",
            "Branch: main",
            f"Working directory: {turn} uncommitted changes",
            "",
            "## RECENT COMMITS",
            f"{0xA1B2C3D + turn * 7919:x} Revise note {turn}",
            "",
            "## JOURNAL FILE",
            f"Line count: {100 + turn * 7} / 2000",
            "</session-overview>",
            "",
            f"Current time: 2027-01-02T10:{turn:02}:00Z",
        ]
    )


def fresh_values(turn):
    steady = set(overview(turn + 1).split("\n"))
    return [line for line in overview(turn).split("\n") if line not in steady]


def api_of(body):
    signs = {
        "input": "openai-responses",
        "contents": "gemini",
        "inferenceConfig": "bedrock-converse",
        "system": "anthropic",
    }
    return next((api for field, api in signs.items() if field in body), "openai-chat")


def units(body):
    return flatten(api_of(body), body)


def text(body):
    """All that the model reads."""
    return "".join(units(body))


def assert_only_grows(requests):
    assert len(requests) > 1
    for before, after in pairwise(map(units, requests)):
        assert after[: len(before)] == before


def in_force(body):
    """The system prompt after all of rcd's updates."""
    return reader.read(api_of(body), body).prompt


def _read_what_is_asked(api, body):
    """Answers "Read NAME" with a tool call, and all else with a word."""
    for unit in reversed(flatten(api, body)):
        if unit.startswith("\n[user]") and (asked := re.search(r"\nRead (\S+)\Z", unit)):
            return {"name": "read", "arguments": {"path": asked[1]}}
        if unit.startswith(("\n[assistant]", '\n[item]\n{"call_id"')):
            break
    return "Done."


class Home(ExitStack):
    """An agent directory, a project and a model server. Leaving the block ends all it started."""

    def __init__(self, root, daemon, api=CHAT, *, install=True, compat=None, model=None, **rules):
        super().__init__()
        self.root, self.daemon = root, daemon
        self.agent, self.project = root / "agent", root / "project"
        self.agent.mkdir(parents=True)
        self.project.mkdir()
        self.provider = self.enter_context(Provider(self._answer, **rules))
        self.requests = self.provider.requests
        self.answered = []  # those that were taken, each with the history that its thread holds
        url = self.provider.url + ("/v1" if api in (CHAT, RESPONSES) else "")
        models = [{"id": name, "contextWindow": 10**8} | (model or {}) for name in ("one", "two")]
        mock = {"baseUrl": url, "api": api, "apiKey": "none", "models": models}
        mock |= {"compat": compat} if compat else {}
        (self.agent / "models.json").write_text(json.dumps({"providers": {"mock": mock}}))
        self.configure()
        self.steer()
        self.env = daemon.settings | {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "PI_CODING_AGENT_DIR": str(self.agent),
            "PI_OFFLINE": "1",
            "PI_SKIP_VERSION_CHECK": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_BEDROCK_FORCE_HTTP1": "1",
            "OTHER_EXTENSION_URL": url,
            "OTHER_EXTENSION_RECORD": str(root / "payload.json"),
            "OTHER_EXTENSION_ORDERS": str(root / "orders.json"),
        }
        self.extension = self.agent / "extensions" / "rcd"
        if install:
            daemon.cli("install", "pi", env=self.env, check=True)

    def _answer(self, api, body):
        self.answered.append(body)
        return _read_what_is_asked(api, body)

    @property
    def payload(self):
        """The latest that other_extension.js saw. If it loads before rcd, that is Pi's own."""
        return json.loads((self.root / "payload.json").read_text())

    def configure(self, **settings):
        compaction = {"enabled": False, "keepRecentTokens": 500}
        quiet = {"cacheWarming": "off", "compaction": compaction, "retry": {"enabled": False}}
        (self.agent / "settings.json").write_text(json.dumps(quiet | settings))

    def steer(self, **orders):
        """Tell other_extension.js what to do from now on."""
        # By a rename, since a warm-up may read the orders at any moment.
        (new := self.root / "orders.new").write_text(json.dumps(orders))
        new.replace(self.root / "orders.json")

    def add_skills(self, count):
        descriptions = {f"skill-{n:02}": prose(n, 280) for n in range(count)}
        for name, description in descriptions.items():
            (self.agent / "skills" / name).mkdir(parents=True)
            head = f"---\nname: {name}\ndescription: {description}\n---\n"
            (self.agent / "skills" / name / "SKILL.md").write_text(head + "Steps.\n")
        return descriptions

    def command(self, *args, extensions=None):
        """By default Pi finds rcd's extension by itself. `extensions` names all, in their order."""
        named = [word for path in extensions or [OTHER] for word in ("-e", path)]
        only = ["--no-extensions"] if extensions else []
        return [
            "node",
            CLI,
            "--offline",
            "--provider",
            "mock",
            "--model",
            "one",
            *only,
            *named,
            *args,
        ]

    def start(self, *args, extensions=None, **env):
        command = self.command("--mode", "rpc", *args, extensions=extensions)
        return self.enter_context(Pi(self, command, self.env | env))


class Pi:
    def __init__(self, home, command, env):
        self.home, self.events = home, []
        self._log = home.root / "stderr"
        self._queue = queue.Queue()
        with self._log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(command, cwd=home.project, env=env, **pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self._process.stdout as lines:
            for line in lines:
                self.events.append(json.loads(line))
                self._queue.put(self.events[-1])
        self._queue.put(None)

    def _wait_for(self, kind):
        while event := self._queue.get(timeout=_PATIENCE_SECONDS):
            if event["type"] == kind:
                return event
        raise AssertionError(f"Pi has ended: {self.stderr}")

    def post(self, kind, **fields):
        """Sends a command without waiting for its response."""
        self._process.stdin.write(json.dumps({"type": kind} | fields).encode() + b"\n")
        self._process.stdin.flush()

    def send(self, kind, **fields):
        self.post(kind, **fields)
        response = self._wait_for("response")
        assert response["success"], response
        return response.get("data")

    def ask(self, message="Go on.", **fields):
        """Runs a prompt to its end, and returns the last request that it made."""
        self.send("prompt", message=message, **fields)
        self._wait_for("agent_settled")
        return self.home.requests[-1]

    def work(self, turn, **orders):
        """A read-file turn, with a new overview unless there are other orders."""
        (self.home.project / f"note-{turn}.txt").write_text(prose(f"note {turn}", 3400))
        self.home.steer(**orders or {"append": overview(turn)})
        return self.ask(f"Read note-{turn}.txt")

    def slash(self, command):
        """Runs a command, and returns what it showed."""
        seen = len(self.notices())
        self.send("prompt", message=command)
        return "\n".join(self.notices()[seen:])

    def notices(self, level=None):
        shown = (event for event in self.events if event.get("method") == "notify")
        return [event["message"] for event in shown if level in (None, event["notifyType"])]

    def errors(self):
        """The failed answers that the user was shown."""
        ended = (event["message"] for event in self.events if event["type"] == "message_end")
        return [message["errorMessage"] for message in ended if "errorMessage" in message]

    @property
    def answer(self):
        return self.send("get_last_assistant_text").get("text")

    @property
    def session(self):
        return "pi-" + self.send("get_state")["sessionId"]

    @property
    def stderr(self):
        return self._log.read_text()

    def quit(self):
        self._process.stdin.close()
        try:
            assert self._process.wait(_PATIENCE_SECONDS) == 0, self.stderr
        finally:
            self._process.kill()
        self._reader.join()
        errors = [event for event in self.events if event["type"] == "extension_error"]
        assert not errors, errors

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.quit()
