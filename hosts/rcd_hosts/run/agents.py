"""The way to reach each agent."""

import json
import os
from pathlib import Path
from urllib.parse import quote, urlsplit

from rcd_hosts.run import codex, variables
from rcd_hosts.run.launch import AddUpstream, Launch, find_agent

_HOOKS = Path(__file__).with_name("hooks")


async def route(launch: Launch, add: AddUpstream, switchboard: str) -> None:
    """Changes the launch, and no file. A wrong guess at the agent only loses the saving."""
    place, agent = find_agent(launch.command)
    launch.env["RCD_RUN_SOCKET"] = switchboard
    match agent:
        case "codex":
            await codex.redirect(launch, place, add)
        case "claude":
            _claude(launch, add)
        case "opencode":
            _opencode(launch)
        case "gemini":
            _import_if_there(launch, "fetch.cjs")
        case "qwen":
            _import_if_there(launch, "fetch.cjs", "qwen.mjs")
        case _:
            variables.redirect(launch, add)
            _prepend(launch, "PYTHONPATH", str(_HOOKS / "python"), os.pathsep)
            path = json.dumps(str(_HOOKS / "fetch.cjs"), ensure_ascii=False)
            _prepend(launch, "NODE_OPTIONS", f"--require {path}", " ")


def _prepend(launch: Launch, name: str, value: str, separator: str) -> None:
    launch.env[name] = separator.join(filter(None, (value, launch.env.get(name))))


def _import_if_there(launch: Launch, *hooks: str) -> None:
    """These agents pass NODE_OPTIONS on to their sandbox's container, which lacks the files."""
    code = "".join(f'await import("{(_HOOKS / name).as_uri()}").catch(()=>{{}});' for name in hooks)
    _prepend(launch, "NODE_OPTIONS", f"--import=data:text/javascript,{quote(code)}", " ")


def _opencode(launch: Launch) -> None:
    """opencode joins this list of plugins to those in its files."""
    try:
        config = json.loads(launch.env.get("OPENCODE_CONFIG_CONTENT") or "{}")
        config["plugin"] = [*config.get("plugin", ()), (_HOOKS / "opencode.mjs").as_uri()]
    except (ValueError, TypeError, AttributeError):
        launch.left_alone.append("OPENCODE_CONFIG_CONTENT is not a plain JSON object")
    else:
        launch.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config, ensure_ascii=False)


def _claude(launch: Launch, add: AddUpstream) -> None:
    """It takes no hook, and a base URL changes which sign-in and which policies it uses."""
    env = launch.env
    if not (base := env.get("ANTHROPIC_BASE_URL")):
        launch.left_alone.append(
            "Claude Code is reached only where ANTHROPIC_BASE_URL is set in the environment; "
            "for Anthropic's own API, set it to https://api.anthropic.com"
        )
        return
    home = Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    settings = [
        home / "settings.json",
        *Path(".claude").glob("settings*.json"),
        Path("/etc/claude-code/managed-settings.json"),
    ]
    variables.redirect(launch, add, settings)
    if env["ANTHROPIC_BASE_URL"] == base:
        return
    launch.left_alone.append("a base URL or a provider in Claude Code's settings comes first")
    if urlsplit(base).hostname == "api.anthropic.com":
        env.setdefault("ENABLE_TOOL_SEARCH", "true")  # on any other host, it sends every MCP tool
