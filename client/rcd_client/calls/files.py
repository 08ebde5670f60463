"""Calls that return what is in files as data. Each caller gets its own copy."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from rcd_client.arguments import Path, Paths, as_key, exact_key, is_plain
from rcd_client.copying import copier
from rcd_client.core import Core
from rcd_client.fence import Key
from rcd_client.leasing import fresh_copy, lease
from rcd_client.steps import Steps
from rcd_protocol import messages


class Skill(NamedTuple):
    name: str
    description: str
    path: str  # of its SKILL.md
    hidden: bool  # it asks not to be offered to the model


class Problem(NamedTuple):
    path: str
    reason: str


class SkillListing(NamedTuple):
    skills: list[Skill]
    problems: list[Problem]  # all that was skipped or shadowed


def get_settings(
    core: Core,
    directory: Path,
    defaults: Mapping[str, Any] | None = None,
    *,
    env_prefix: str | None = None,
) -> Steps[dict[str, Any]] | dict[str, Any]:
    """Each key from `settings.json`, else from `.env` under the prefix, else its default."""
    key: Key = ("get_settings", directory, env_prefix, exact_key(defaults))
    if copy := fresh_copy(core, key):
        return copy.value()  # type: ignore[no-any-return]
    paths = Paths()
    args = {
        "directory": paths.one("directory", directory),
        "defaults": dict(defaults) if isinstance(defaults, Mapping) else defaults,
        "env_prefix": env_prefix,
    }
    if not is_plain(defaults):
        key = ("get_settings", messages.pack(args))
    return _fetch(core, key, "get_settings", args, paths, copier)


def get_presets(core: Core, files: Iterable[Path]) -> Any:
    """The content of the first of these files that exists: YAML, or JSON or TOML by its suffix."""
    return _of_paths(core, "get_presets", "files", files, copier)


def secret_keys(core: Core, files: Iterable[Path]) -> Steps[list[str]] | list[str]:
    """The names of the keys in these dotenv files, in order and each once. Never a value."""
    return _of_paths(core, "secret_keys", "files", files, copier)  # type: ignore[no-any-return]


def list_skills(core: Core, roots: Iterable[Path]) -> Steps[SkillListing] | SkillListing:
    """The skills under these roots. Of those with one name, the first wins."""
    return _of_paths(core, "list_skills", "roots", roots, _listing)  # type: ignore[no-any-return]


def _listing(wire: dict[str, Any]) -> Callable[[], SkillListing]:
    skills = [Skill(s["name"], s["description"], s["path"], s["hidden"]) for s in wire["skills"]]
    problems = [Problem(problem["path"], problem["reason"]) for problem in wire["problems"]]
    return lambda: SkillListing(skills.copy(), problems.copy())


def _of_paths(
    core: Core, method: str, argument: str, given: Iterable[Path], build: Callable[[Any], Any]
) -> Any:
    given = as_key(argument, given)
    key = (method, given)
    if copy := fresh_copy(core, key):
        return copy.value()
    paths = Paths()
    return _fetch(core, key, method, {argument: paths.many(argument, given)}, paths, build)


def _fetch(
    core: Core,
    key: Key,
    method: str,
    args: dict[str, Any],
    paths: Paths,
    build: Callable[[Any], Any],
) -> Steps[Any]:
    make_copy = yield from lease(core, key, method, args, paths.cwd, build)
    return make_copy()
