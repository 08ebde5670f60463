"""Points the base-URL variables that are set at the proxy.

One that is not set stays so. A program may fill it from a `.env`, from its settings or from a
default of its own, and a value from rcd would send that host's key to another.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from rcd_hosts.run.launch import AddUpstream, Launch
from rcd_protocol.errors import BadRequest

VARIABLES = (
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_BASE",
    "GOOGLE_GEMINI_BASE_URL",
    "GEMINI_API_BASE",
    "DEEPSEEK_API_BASE",
    "OPENROUTER_API_BASE",
)
_PROXY_VARIABLE = re.compile(r"(https?|all)_proxy", re.IGNORECASE)
_PROXY_SETTING = re.compile(rb"^[^#\n]*\b(https?|all|no)_proxy\b", re.IGNORECASE | re.MULTILINE)


def redirect(launch: Launch, add: AddUpstream, settings: Iterable[Path] = ()) -> None:
    names = [name for name in VARIABLES if launch.env.get(name)]
    files = [*(folder / ".env" for folder in (Path.cwd(), *Path.cwd().parents)), *settings]
    if not (names and keep_loopback_direct(launch, files)):
        return
    for name in names:
        value = launch.env[name]
        if "?" in value:  # programs join a path to it in different ways
            launch.left_alone.append(f"{name} has a query")
            continue
        try:
            launch.env[name] = _same_ending(value, add)
        except BadRequest as error:
            launch.left_alone.append(f"{name} was left alone, as {error}")


def _same_ending(value: str, add: AddUpstream) -> str:
    """Programs read the path: LiteLLM adds `/v1/messages` only where that is missing."""
    parts = re.fullmatch(r"([^/]*//[^/]*)(.*)", value.strip())
    return add(parts[1]) + parts[2] if parts else add(value)


def keep_loopback_direct(launch: Launch, settings: Iterable[Path]) -> bool:
    """An HTTP proxy would be sent a request to loopback in the clear. False if one still might."""
    for path in settings:
        if _PROXY_SETTING.search(_content(path)):
            launch.left_alone.append(f"{path} sets an HTTP proxy")
            return False
    env = launch.env
    if any(_PROXY_VARIABLE.fullmatch(name) and env[name] for name in env):
        listed = env.get("no_proxy") or env.get("NO_PROXY")
        for name in ("no_proxy", "NO_PROXY"):
            if (hosts := env.get(name) or listed) != "*":
                env[name] = f"{hosts},127.0.0.1" if hosts else "127.0.0.1"
    return True


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError:  # nor can the command read it
        return b""
