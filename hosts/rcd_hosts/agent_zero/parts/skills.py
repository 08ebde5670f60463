"""Skill listings. Which skills are hidden is decided anew on every call, by Agent Zero."""

import dataclasses
from collections.abc import Callable
from importlib import import_module
from typing import Any

from rcd_client.copying import copier
from rcd_hosts.agent_zero.host import Function, Host, Part


def _copier(skill: Any) -> Callable[[], Any]:
    """Callers may change a skill. This takes a twentieth of the time of `deepcopy`."""
    if skill is None:
        return lambda: None
    kind, values = type(skill), [getattr(skill, each.name) for each in dataclasses.fields(skill)]
    copiers = [(at, copier(each)) for at, each in enumerate(values) if type(each) in (list, dict)]

    def copy() -> Any:
        own = values.copy()
        for at, copy_field in copiers:
            own[at] = copy_field()
        return kind(*own)

    return copy


def _skills(host: Host) -> None:
    skills, rcd = import_module("helpers.skills"), host.rcd

    def watch(root: Any) -> None:
        rcd.watch(trees=[root], pattern="SKILL.md", exclude=[".*"])

    @host.patch(skills, "discover_skill_md_files")
    def discover(stock: Function, root: Any) -> Any:
        def compute() -> Any:
            watch(root)
            return stock(root)

        return host.memo(("skill files", str(root)), compute, copy=False).copy()

    @host.patch(skills, "skill_from_markdown")
    def read_skill(stock: Function, skill_md_path: Any, **options: Any) -> Any:
        def compute() -> Any:
            return _copier(stock(skill_md_path, **options))

        return host.memo(("skill", options), compute, files=[skill_md_path], copy=False)()

    @host.patch(skills, "list_skills")
    def list_skills(
        stock: Function,
        agent: Any = None,
        include_content: bool = False,
        include_hidden: bool = False,
    ) -> Any:
        def state() -> tuple[Any, ...]:
            return "skills", skills.get_skill_roots(agent), bool(agent), include_content

        def compute() -> Any:
            for root in state()[1]:
                watch(root)
            return list(map(_copier, stock(agent, include_content, include_hidden=True)))

        found = [copy() for copy in host.memo(state, compute, copy=False)]
        return found if include_hidden else skills._filter_hidden_skills(agent, found)


PARTS = (
    Part(
        "skills", _skills, ("helpers/skills.py:list_skills", "helpers/files.py:normalize_a0_path")
    ),
)
