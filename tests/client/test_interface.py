"""What a user sees of the clients and their sessions, at run time."""

import asyncio
import inspect
import typing

import pytest

from rcd_client import AsyncClient, Client, Prepared, SkillListing
from rcd_client.awaiting import awaited
from rcd_client.blocking import blocking

FILES = "render parse get_settings get_presets secret_keys list_skills memo watch"
PROMPTS = "skills_prompt tools_prompt mcp_prompt system_prompt count_tokens count_tokens_batch"
SESSIONS = "freeze_system list_sessions report session wrap conversation"
CLIENT = f"{FILES} {PROMPTS} {SESSIONS} status clear close timeout socket_path"
SESSION = "prepare_request record_usage record_error stats explain enable disable reset forget"


def public(subject):
    return {name: getattr(subject, name) for name in dir(subject) if not name.startswith("_")}


@pytest.fixture(params=[Client, AsyncClient])
def client(request, tmp_path):
    return request.param(tmp_path / "unused.sock", autostart=False)


def test_internals_are_not_public(client):
    assert public(client).keys() == set(CLIENT.split())
    assert public(client.session("s")).keys() == {*SESSION.split(), "name", "wrap"}


def test_signatures_show_what_users_get(client):
    chat = client.session("s")
    for method in filter(callable, (*public(client).values(), *public(chat).values())):
        shown = f"{inspect.signature(method)} {typing.get_type_hints(method)}"
        assert not any(word in shown for word in ("Generator", "SessionRef", "core.Core")), shown
        assert "Core" not in str(inspect.signature(method))
    results = {
        client.render: str,
        client.list_skills: SkillListing,
        client.watch: None,
        chat.prepare_request: Prepared,
        chat.record_usage: dict[str, typing.Any] | None,
    }
    for method, result in results.items():
        assert inspect.signature(method).return_annotation == result
        assert inspect.iscoroutinefunction(method) == isinstance(client, AsyncClient)
    assert list(inspect.signature(client.render).parameters)[:2] == ["name", "dirs"]
    assert list(inspect.signature(type(client).render).parameters)[:2] == ["self", "name"]


def test_a_method_passes_on_each_kind_of_argument():
    def call(target: str, a: int, type: int = 2, *, b: int, c: int = 4, **rest: int) -> tuple:
        return target, a, type, b, c, rest

    class Subject:
        _target = "target"
        plain, later = blocking(call), awaited(call)

    assert Subject().plain(1, b=3) == ("target", 1, 2, 3, 4, {})
    assert asyncio.run(Subject().later(type=5, a=1, c=6, b=3, d=7))[1:] == (1, 5, 3, 6, {"d": 7})
    with pytest.raises(TypeError, match="takes from 2 to 3 positional arguments"):
        Subject().plain(1, 2, 3)


def test_a_memoised_generator_is_returned_and_not_run(daemon):
    numbers = (n for n in range(3))
    rcd = daemon.client()
    assert [rcd.memo("k", lambda: numbers, copy=False) for _ in range(3)] == [numbers] * 3

    async def main():
        async with daemon.client(AsyncClient) as rcd:
            return [await rcd.memo("k", lambda: numbers, copy=False) for _ in range(3)]

    assert asyncio.run(main()) == [numbers] * 3
    assert list(numbers) == [0, 1, 2]


def test_a_methods_source_is_its_calls(client):
    assert inspect.getsource(client.render).startswith("def render(")
