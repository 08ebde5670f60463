"""Codex is a native program with many layers of settings, so it is asked what they come to."""

import argparse
import asyncio
import json
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from pathlib import Path
from typing import Any

from rcd_hosts.run.launch import AddUpstream, Launch
from rcd_hosts.run.variables import keep_loopback_direct
from rcd_protocol import __version__
from rcd_protocol.errors import BadRequest

_OPENAI = "https://api.openai.com/v1"
_ANSWER_SECONDS = 10
_ANSWER_BYTES = 1 << 24
# With these, Codex has other settings than the ones that its server would report.
_UNSEEN = ("--ignore-user-config", "--oss", "--remote", "--cloud")


async def redirect(launch: Launch, place: int, add: AddUpstream) -> None:
    """Overrides the base URL of the provider in use with one that leads to the same place."""
    program, words = launch.command[: place + 1], launch.command[place + 1 :]
    options = words[: words.index("--")] if "--" in words else words
    home = Path(launch.env.get("CODEX_HOME") or Path.home() / ".codex")
    try:
        given = _read_options(options, home)
        overrides = [f"--config={override}" for override in given.config]
        config, account = await _ask([*program, *overrides], launch.env, given.cd)
        keyed = options[:1] in (["exec"], ["e"]) and bool(
            launch.env.get("CODEX_API_KEY", "").strip()
        )
        key, upstream = _base_url(config, account, keyed)
        if keep_loopback_direct(launch, [home / ".env"]):
            override = f"{key}={json.dumps(add(upstream))}"
            launch.command.insert(place + 1 + _after_overrides(options), f"--config={override}")
    except BadRequest as error:
        launch.left_alone.append(f"Codex was left alone, as {error}")


def _read_options(options: list[str], home: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("-C", "--cd", default=".")
    parser.add_argument("-p", "--profile")
    try:
        given, others = parser.parse_known_args(options)
        profile = (home / f"{given.profile}.config.toml").read_bytes() if given.profile else b""
    except (argparse.ArgumentError, OSError):
        raise BadRequest("its options or its profile could not be read") from None
    if unseen := [word for word in _UNSEEN if word in (each.split("=")[0] for each in others)]:
        raise BadRequest(f"it was given {unseen[0]}")
    if any(word in profile for word in (b"base_url", b"provider", b"login", b"auth")):
        raise BadRequest("its profile chooses a provider")
    return given


def _after_overrides(options: list[str]) -> int:
    """Where an override comes last, and belongs to the same subcommand as the user's own."""
    ends = (
        n + (2 if word in ("-c", "--config") else 1)
        for n, word in enumerate(options)
        if word.startswith(("-c", "--config"))
    )
    return max(ends, default=0)


def _base_url(config: dict[str, Any], account: object, keyed: bool) -> tuple[str, str]:
    """The setting to override, and the value that it has."""
    name = config.get("model_provider") or "openai"
    if name == "openai":
        if url := config["openai_base_url"]:
            return "openai_base_url", url
        # The default depends on the sign-in, and whoever has none may yet choose ChatGPT.
        if keyed or account == "apiKey":
            return "openai_base_url", _OPENAI
        raise BadRequest("it is not signed in with an API key")
    provider = (config.get("model_providers") or {}).get(name) or {}
    url = provider.get("base_url")
    if not url or "." in name or provider.get("aws"):
        raise BadRequest(f"its provider {name} has no base URL that can be overridden")
    if "azure" in url.lower() and provider.get("name", "").lower() != "azure":
        raise BadRequest('it knows Azure by the URL; give that provider `name = "Azure"`')
    return f"model_providers.{name}.base_url", url


async def _ask(program: list[str], env: dict[str, str], folder: str) -> tuple[Any, object]:
    """The settings in force in a folder, and the kind of sign-in."""
    try:
        server = await asyncio.create_subprocess_exec(
            *program,
            "app-server",
            env=env,
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            limit=_ANSWER_BYTES,
            start_new_session=True,
        )
    except OSError:
        raise BadRequest("it could not be started") from None

    async def call(method: str, **params: object) -> Any:
        assert server.stdin and server.stdout
        message = {"id": method, "method": method, "params": params}
        server.stdin.write(json.dumps(message).encode() + b"\n")
        while (reply := json.loads(await server.stdout.readline())).get("id") != method:
            pass
        return reply["result"]

    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            await call("initialize", clientInfo={"name": "rcd", "version": __version__})
            config = (await call("config/read", cwd=os.path.abspath(folder)))["config"]
            account = (await call("account/read"))["account"] or {}
            if "openai_base_url" not in config:  # an older Codex has other rules
                raise KeyError
            return config, account.get("type")
    except (OSError, RuntimeError, ValueError, KeyError, TypeError, AttributeError):
        raise BadRequest("`codex app-server` did not report its settings") from None
    finally:
        assert server.stdin
        server.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(server.wait(), 2)
        if server.returncode is None:
            os.killpg(server.pid, signal.SIGKILL)
            await server.wait()
