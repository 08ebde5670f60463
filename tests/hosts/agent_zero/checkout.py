"""A scratch copy of a real Agent Zero, and its processes. A0_ROOT itself is only read."""

import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT, PYTHON = os.environ.get("A0_ROOT"), os.environ.get("A0_PYTHON")
MISSING = None if ROOT and PYTHON else "set A0_ROOT and A0_PYTHON to a real Agent Zero v2.6"

_NOT_COPIED = {"usr", "tmp", "docs", "webui", "tests", "logs", ".venv"}
# These download or install things, ask for updates, or need an embedding model.
_SWITCHED_OFF = (
    "startup_migration/*.py",
    "user_message_ui/_10_update_check.py",
    "monologue_start/*.py",
    "monologue_end/_5*_memorize_*.py",
    "message_loop_prompts_after/_50_recall_memories.py",
)
_NO_OP = """from helpers.extension import Extension

class Off(Extension):
    def execute(self, **kwargs):
        pass
"""


class Checkout:
    def __init__(self, root, source=ROOT):
        self.root = Path(root)
        shutil.copytree(source, root, ignore=lambda at, _: _NOT_COPIED if at == source else ())
        for folder in ("plugins", "agents", "skills", "projects", "workdir"):
            (self.root / "usr" / folder).mkdir(parents=True, exist_ok=True)
        for pattern in _SWITCHED_OFF:
            for extension in list(self.root.glob(f"**/extensions/python/{pattern}")):
                self.write(
                    f"usr/extensions/python/{extension.parent.name}/{extension.name}", _NO_OP
                )
        self.write("usr/.env", "A0_PERSISTENT_RUNTIME_ID=test\nDEFAULT_USER_TIMEZONE=UTC\n")
        self.use_model()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        return path

    def use_model(self, url="http://127.0.0.1:9", provider="other", **more):
        model = {"provider": provider, "name": "test", "api_base": url, "ctx_length": 1_000_000}
        chat = model | {"vision": True, "ctx_history": 0.7} | more
        presets = [
            {"name": "Default", "chat": chat, "utility": model, "embedding": model},
            {"name": "Blind", "chat": chat | {"name": "blind", "vision": False}},
        ]
        self.write("usr/plugins/_model_config/presets.yaml", presets)

    def start(self, env, kind="rcd"):
        return Process(self.root, env, kind)


class Process:
    """One Agent Zero, which evaluates Python in the namespace of `inside.py`."""

    def __init__(self, root, env, kind):
        self.log = root.parent / f"{root.name}-{kind}.log"
        offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [PYTHON, "-u", Path(__file__).with_name("inside.py"), kind],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=root,
                env=env | offline,
                text=True,
            )

    def send(self, statements="", expression="None"):
        print(json.dumps([statements, expression]), file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        error, value = json.loads(line)
        assert error is None, error
        return value

    def run(self, statements):
        self.send(statements)
        self.receive()

    def get(self, expression):
        self.send(expression=expression)
        return self.receive()

    def warnings(self):
        return [line for line in self.log.read_text().splitlines() if "rcd:" in line]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


class Pair:
    """An Agent Zero with the plugin, and a stock one on the same files."""

    def __init__(self, ours, stock):
        self.ours, self.stock = ours, stock

    def ask(self, statements="", expression="None"):
        for process in (self.ours, self.stock):
            process.send(statements, expression)
        try:
            ours = self.ours.receive()
        finally:
            stock = self.stock.receive()
        return ours, stock

    def same(self, expression="observe(agent)"):
        """Stock's value, which the plugin must give too: at once, and again from its cache."""
        stock = self.agree(expression)
        assert self.ours.get(expression) == stock
        return stock

    def agree(self, expression):
        """The same, for an expression that must be evaluated equally often by both."""
        ours, stock = self.ask(expression=expression)
        assert ours == stock
        return stock
