"""Runs under Agent Zero's Python: starts it as `run_ui.py` does, then evaluates what it is sent.

With `stock`, the plugin in the checkout does nothing, which makes this process the oracle.
"""

# ruff: noqa: E402
import asyncio
import importlib
import json
import os
import socket
import sys
import time
import traceback
import types
from datetime import UTC, datetime

replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.path[0] = os.getcwd()
if sys.argv.pop() == "stock":
    sys.modules["rcd_hosts.agent_zero.lifecycle"] = types.SimpleNamespace(sync=lambda **_: None)
sys.argv.append("--dockerized=true")


def only_loopback(host, *args, resolve=socket.getaddrinfo, **kwargs):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise socket.gaierror(f"the tests do not reach {host}")
    return resolve(host, *args, **kwargs)


socket.getaddrinfo = only_loopback

from helpers import dotenv, runtime

runtime.initialize()
dotenv.load_dotenv()

import initialize
import models
from agent import Agent, AgentContext, LoopData, UserMessage
from helpers import mcp_handler, responses_tools, secrets, settings
from helpers.localization import Localization

initialize.initialize_migration()
loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
run = loop.run_until_complete

REQUEST = "Please create a skill that opens our dashboard in the browser and checks for errors."


def new_agent(profile="agent0", project=None, messages=1, chat=None):
    config = initialize.initialize_agent({"agent_profile": profile})
    context = AgentContext(config, id=chat)
    context.set_data("project", project)
    agent = context.agent0
    agent.loop_data = LoopData(iteration=0)
    for turn in range(messages):
        words = " ".join(f"word{(turn * 31 + index * 7) % 997}" for index in range(110))
        if turn % 2:
            agent.hist_add_ai_response(json.dumps({"thoughts": [words], "tool_name": "response"}))
        else:
            is_last = turn >= messages - 2
            agent.hist_add_user_message(UserMessage(REQUEST if is_last else words))
    agent.loop_data.user_message = agent.last_user_message
    return agent


def stop_clock():
    Localization.now = lambda self: datetime(2030, 1, 2, tzinfo=UTC)


def observe(agent):
    """All that building a prompt gives and leaves behind."""
    messages = run(agent.prepare_prompt(agent.loop_data))
    return {
        "messages": [message.content for message in messages],
        "window": agent.get_data("ctx_window"),
        "protocol": agent.loop_data.protocol_persistent,
        "tool_arguments": agent.get_data("_tool_prompt_kwargs"),
        "native_tools": responses_tools.build_responses_function_tools(agent),
        "settings": settings.get_settings(),
    }


def outcome(call):
    try:
        return call()
    except Exception as error:
        return f"raised {type(error).__name__}"


def set_mcp_tools(tools):
    server = mcp_handler.MCPServerLocal({"name": "local", "command": "unused"})
    server._MCPServerLocal__client.tools = tools
    mcp_handler.MCPConfig.get_instance().servers = [server]


def say(agent, text):
    return agent.context.communicate(UserMessage(text)).result_sync(60)


def files_touched(call):
    """What a call opens, lists or runs."""
    touched, done = [], False

    def listen(event, args):
        if not done and event in ("open", "os.listdir", "os.scandir", "subprocess.Popen"):
            touched.append(os.path.relpath(str(args[0])))

    sys.addaudithook(listen)
    call()
    done = True
    return touched


def patched():
    """The names of the plugin's functions that are in place."""
    loaded = sys.modules.copy()  # the watchdog's thread may be importing
    owners = [m for name, m in loaded.items() if name.startswith(("helpers.", "plugins."))]
    owners += Agent, models.LiteLLMChatWrapper, mcp_handler.MCPConfig, secrets.SecretsManager
    return sorted(
        name
        for owner in owners
        for name, value in vars(owner).copy().items()
        if isinstance(value, types.FunctionType) and "rcd_hosts" in value.__code__.co_filename
    )


def seconds(call, n, before=None):
    total = 0
    for _ in range(n):
        if before:
            before()
        start = time.perf_counter()
        call()
        total += time.perf_counter() - start
    return total


for name in ("files", "persist_chat", "plugins", "projects", "skills", "subagents", "tokens"):
    globals()[name] = importlib.import_module(f"helpers.{name}")  # for the statements below
for line in sys.stdin:
    statements, expression = json.loads(line)
    try:
        exec(statements)
        reply = [None, eval(expression)]
    except Exception:
        reply = [traceback.format_exc(), None]
    print(json.dumps(reply, default=repr), file=replies, flush=True)
os._exit(0)  # Agent Zero's threads would keep it alive
