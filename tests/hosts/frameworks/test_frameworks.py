"""The manual's line for each framework, with tools, streams and interleaved users."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rcd_client import BadRequest
from rcd_hosts.frameworks.langchain import wrap_model
from tests.support import reader
from tests.support.provider import Provider

ROOT = Path(__file__).parents[3]
PYTHON = os.environ.get("FRAMEWORKS_PYTHON") or sys.executable
HEADINGS = {
    "agents": "OpenAI Agents SDK",
    "pydantic_ai": "Pydantic AI",
    "langchain": "LangChain",
    "litellm": "LiteLLM",
}
APIS = {"chat": "openai-chat", "responses": "openai-responses"}
APIS |= {"anthropic": "anthropic", "gemini": "gemini"}
CASES = [
    *(("agents", variant, APIS[variant]) for variant in ("chat", "responses")),
    *((name, *variant) for name in ("pydantic_ai", "langchain") for variant in APIS.items()),
    ("litellm", "openai/gpt-4.1", "openai-chat"),
    ("litellm", "openai/responses/gpt-5.5", "openai-responses"),
    ("litellm", "anthropic/claude-sonnet-4-5", "anthropic"),
    ("litellm", "gemini/gemini-2.5-pro", "gemini"),
    ("litellm", "deepseek/deepseek-chat", "openai-chat"),
    ("litellm", "openrouter/qwen/qwen3-coder", "openai-chat"),
    ("litellm", "hosted_vllm/qwen3", "openai-chat"),
]


@functools.cache
def has(framework):
    code = f"import importlib.util as u; exit(not u.find_spec('{framework}'))"
    return subprocess.run([PYTHON, "-I", "-c", code]).returncode == 0


def setup_of(framework):
    """The page's first block, and the one under the framework's heading."""
    if not has(framework):
        pytest.skip(f"FRAMEWORKS_PYTHON names no Python with {framework}")
    page = (ROOT / "docs/frameworks.md").read_text()
    parts = (page, page.partition(f"## {HEADINGS[framework]}\n")[2])
    return "".join(re.search(r"```py\n(.*?)```", part, re.S)[1] for part in parts)


def run(daemon, provider, *words):
    source = os.pathsep.join(str(ROOT / part) for part in ("protocol", "client", "hosts"))
    env = {
        **daemon.settings,
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "made-up"),
        **dict.fromkeys(
            ("PROVIDER_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), provider.url
        ),
        "OPENAI_BASE_URL": provider.url + "/v1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "PYDANTIC_AI_NO_VERSION_CHECK": "1",
        "HOME": str(daemon.home),
        "PYTHONPATH": source,
    }
    done = subprocess.run([PYTHON, *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def last_order(body):
    return re.findall(r"Where is (order-\w+-\d)", json.dumps(body))[-1]


def shop(api, body):
    order = last_order(body)
    if f"{order} has shipped" in json.dumps(body):
        return f"Good news of {order}."
    return {"name": "look_up", "arguments": {"order": order}}


@pytest.mark.parametrize(("framework", "variant", "api"), CASES)
def test_each_user_keeps_a_prefix_of_their_own(daemon, rcd, framework, variant, api):
    words = (Path(__file__).with_name("service.py"), setup_of(framework), framework, variant)
    with Provider(shop) as provider:
        turns = json.loads(run(daemon, provider, *words).splitlines()[-1])

    assert len(provider.requests) == len(provider.counts) == 18
    for user, said in turns.items():
        assert [turn["answer"] for turn in said] == [
            f"Good news of order-{user}-{n}." for n in range(3)
        ]
        bodies = [body for body in provider.requests if user in last_order(body)]
        assert set(re.findall(r"zq(?:ann|bob|cat)", json.dumps(bodies))) == {f"zq{user}"}
        readings = [reader.read(api, body) for body in bodies]
        assert [each.prompt for each in readings] == [said[n // 2]["prompt"] for n in range(6)]
        assert {each.pin for each in readings} == {said[0]["prompt"]}
    counted = {row["session"]: row["turns"] for row in rcd.list_sessions()}
    assert counted.pop("ann") == 6 and sum(counted.values()) == 12


LITELLM_CALL = """
import litellm
def call():
    messages = [{"role": "system", "content": "Be brief. " * 900}]
    messages.append({"role": "user", "content": "Hi"})
    return litellm.completion(sys.argv[1], messages).choices[0].message.content
"""


@pytest.mark.parametrize("model", ["openai/gpt-4.1", "anthropic/claude-sonnet-4-5"])
def test_litellm_may_be_in_use_already_and_be_installed_twice(daemon, rcd, model):
    code = f"import sys\n{LITELLM_CALL}\ncall()\n{setup_of('litellm')}\ninstall(rcd)\nprint(call())"
    with Provider() as provider:
        assert run(daemon, provider, "-c", code, model).split() == ["ok"]
    assert len(provider.requests) == 2
    assert [row["turns"] for row in rcd.list_sessions()] == [1]


def test_litellm_gets_an_answer_where_a_change_is_refused(daemon):
    code = setup_of("litellm").replace("(rcd)", "(rcd, takes={'breakpoints': True})")
    code = f"import sys\n{code}\n{LITELLM_CALL}\nprint(call())"
    with Provider(refuses=["cache_control"]) as provider:
        assert run(daemon, provider, "-c", code, "anthropic/claude-sonnet-4-5").split() == ["ok"]
    assert ["cache_control" in json.dumps(body) for body in provider.requests] == [True, False]


def test_wrap_model_names_what_it_takes(rcd):
    with pytest.raises(BadRequest, match=r"takes a ChatOpenAI.* got str"):
        wrap_model(rcd, "openai:gpt-5.5")
