"""Real agents, each with a scratch home, a made-up key, no telemetry and a provider on loopback."""

import json
import os
import subprocess

import pytest

from tests.support.daemon import RCD
from tests.support.files import write_tree

KEY = "sk-made-up"


def needs(name):
    """Skips unless a variable such as CODEX_BIN names the agent's program."""
    variable = f"{name.upper()}_BIN"
    return pytest.mark.skipif(not os.environ.get(variable), reason=f"{variable} is not set")


class Agent:
    """`configure` names the provider in the agent's own files, the way that its users do."""

    api = "openai-chat"
    rules = "AGENTS.md"
    keeps_history = True
    appends_new_rules = False  # by itself, as a message

    def __init__(self, folder, daemon):
        self.home, self.project = folder / "home", folder / "project"
        write_tree(self.project, {"notes.txt": "The launch code is zq42.\n"})
        self.home.mkdir()
        subprocess.run(["git", "init", "-q", self.project], check=True)
        self.program = os.environ[f"{type(self).__name__.upper()}_BIN"]
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], **daemon.settings}
        self.env |= {"XDG_CONFIG_HOME": str(self.home / ".config"), "LANG": "C.UTF-8"}
        self.env |= {"XDG_RUNTIME_DIR": str(daemon.home)}

    def add_rule(self, rule):
        with (self.project / self.rules).open("a") as file:
            file.write(f"- {rule}\n")

    def say(self, text, *options, resume=False):
        """Its output, and rcd's closing line."""
        command = [*RCD, "run", "--", self.program, *self.words(text, resume), *options]
        done = subprocess.run(
            command,
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout, done.stderr.splitlines()[-1]


class Opencode(Agent):
    api, model = "openai-responses", "openai/gpt-5.5"

    def configure(self, url):
        provider, _, model = self.model.partition("/")
        options = {"baseURL": url + "/v1", "apiKey": KEY}
        config = {
            "model": self.model,
            "enabled_providers": [provider],
            "provider": {provider: {"options": options, "models": {model: {}}}},
            "share": "disabled",
        }
        write_tree(self.project, {"opencode.json": json.dumps(config)})
        # What its first start leaves, so that it downloads nothing.
        locked = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        files = {"node_modules/.keep": "", "package-lock.json": json.dumps(locked)}
        write_tree(self.home / ".config/opencode", files)
        for part in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
            self.env[f"OPENCODE_DISABLE_{part}"] = "1"

    def words(self, text, resume):
        return ["run", "--title", "Test", *["--continue"] * resume, text]

    def read_notes(self):
        return {"name": "read", "arguments": {"filePath": str(self.project / "notes.txt")}}


class Codex(Agent):
    api = "openai-responses"
    appends_new_rules = True

    def configure(self, url, provider='openai_base_url = "{url}/v1"'):
        config = f"""
            model = "gpt-5.5"
            check_for_update_on_startup = false
            chatgpt_base_url = "{url}/chatgpt"
            sandbox_mode = "danger-full-access"
            analytics.enabled = false
            features = {{ plugins = false, apps = false, daemon_auto_start = false }}
            {provider.format(url=url)}
        """
        write_tree(self.home, {".codex/config.toml": config})
        self.env["CODEX_API_KEY"] = KEY

    def words(self, text, resume):
        return ["exec", *["resume", "--last"] * resume, text]

    def read_notes(self):
        return {"name": "exec_command", "arguments": {"cmd": "cat notes.txt"}}


class Aider(Agent):
    api = "anthropic"

    def configure(self, url):
        write_tree(self.project, {".env": f"ANTHROPIC_API_BASE={url}\nANTHROPIC_API_KEY={KEY}\n"})
        # With a fresh list of models in its cache, it downloads none.
        models = json.dumps({"claude-sonnet-4-5": {"max_input_tokens": 200_000}})
        write_tree(self.home, {".aider/caches/model_prices_and_context_window.json": models})
        self.env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        self._test_command = []

    def add_rule(self, rule):
        """Its rules files are messages. Its system prompt takes the test command."""
        self._test_command = ["--test-cmd", rule]

    def words(self, text, resume):
        quiet = ["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-gitignore"]
        quiet += ["--no-show-model-warnings", "--no-pretty", "--map-tokens=0"]
        chat = ["--model=claude-sonnet-4-5", "--cache-prompts", "--read=notes.txt"]
        return [*quiet, *chat, *self._test_command, "--restore-chat-history", "--message", text]

    def read_notes(self):
        return None


class Qwen(Agent):
    rules = "QWEN.md"
    keeps_history = False  # on resuming, it takes the date out of its first message

    def configure(self, url):
        model = {"id": "qwen3-coder-plus", "envKey": "MY_KEY", "baseUrl": url + "/v1"}
        settings = {
            "modelProviders": {"openai": [model]},
            "model": {"name": model["id"]},
            "security": {"auth": {"selectedType": "openai"}},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "memory": {"enableManagedAutoMemory": False},
        }
        write_tree(self.home, {".qwen/settings.json": json.dumps(settings)})
        self.env["MY_KEY"] = KEY

    def words(self, text, resume):
        return [*["--continue"] * resume, "-p", text]

    def read_notes(self):
        return {"name": "read_file", "arguments": {"file_path": str(self.project / "notes.txt")}}


class Gemini(Agent):
    api, rules = "gemini", "../home/.gemini/GEMINI.md"

    def configure(self, url):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "tools": {"useRipgrep": False},
            "skills": {"enabled": False},  # it lists them in whichever order they load
        }
        write_tree(self.home, {".gemini/settings.json": json.dumps(settings)})
        write_tree(self.project, {".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={url}\n"})
        self.env |= {"GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}

    def words(self, text, resume):
        return ["-m", "gemini-2.5-pro", *["--resume", "latest"] * resume, "-p", text]

    read_notes = Qwen.read_notes


class Claude(Agent):
    api, rules = "anthropic", "CLAUDE.md"
    appends_new_rules = True

    def configure(self, url):
        self.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
        self.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}

    def words(self, text, resume):
        return ["--model", "claude-sonnet-4-5", *["--continue"] * resume, "-p", text]

    def read_notes(self):
        return {"name": "Read", "arguments": {"file_path": str(self.project / "notes.txt")}}


AGENTS = {kind.__name__.lower(): kind for kind in (Opencode, Codex, Aider, Qwen, Gemini, Claude)}
