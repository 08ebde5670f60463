"""How a command is started, so that its model calls come to the proxy."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# Programs that run another, whose name is the one worth having.
_LAUNCHER = re.compile(
    r"(python|pypy)[\d.]*|node|bunx?|deno|tsx|p?np[mx]|yarn|uvx?|pipx|poetry|env|(ba|z|da)?sh"
    r"|run|exec|dlx|tool"
)
_SUFFIX = re.compile(r"@.*|\.(py|[cm]?[jt]s|sh|exe)$")
_PACKAGES = {
    "aider-chat": "aider",
    "claude-code": "claude",
    "gemini-cli": "gemini",
    "opencode-ai": "opencode",
    "qwen-code": "qwen",
}
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,63}")

# Gives the base URL that leads to an upstream, or raises BadRequest.
AddUpstream = Callable[[str], str]


@dataclass
class Launch:
    command: list[str]
    env: dict[str, str]
    left_alone: list[str] = field(default_factory=list)  # why, for when no request comes


def find_agent(command: Sequence[str]) -> tuple[int, str]:
    """The place and name of the agent in a command. Other words may be secrets or a prompt."""
    for place, word in enumerate(command):
        name = _SUFFIX.sub("", os.path.basename(word))
        if word in ("-c", "-e"):  # code follows
            break
        if word.startswith("-") or "=" in word or _LAUNCHER.fullmatch(name):
            continue
        if not _PLAIN_NAME.fullmatch(name):
            break
        return place, _PACKAGES.get(name, name)
    first = os.path.basename(command[0])
    return 0, first if _PLAIN_NAME.fullmatch(first) else "command"
