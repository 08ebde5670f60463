"""Skills: folders with a SKILL.md."""

import html
import os
from functools import partial
from typing import Any, NamedTuple

from rcd_daemon.cache import tree
from rcd_daemon.cache.disk import Disk
from rcd_daemon.formats.skill_file import front_matter
from rcd_daemon.templates.filling import within_limit
from rcd_protocol.errors import BadFile, RcdError

_SKILL_FILES = tree.Filter(
    pattern="[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]",
    exclude=(".git", ".venv", "__pycache__", "node_modules"),
)
_NAME_KEYS = ("name", "skill")
_DESCRIPTION_KEYS = ("description", "when_to_use", "summary")
_HIDING_KEY = "disable-model-invocation"


class FoundSkill(NamedTuple):
    name: str
    description: str
    path: str
    hidden: bool  # it asks not to be offered to the model


def list_skills(disk: Disk, roots: list[str]) -> dict[str, Any]:
    skills, problems = disk.use(_catalog, tuple(roots))
    return {
        "skills": [skill._asdict() for skill in skills],
        "problems": [{"path": path, "reason": reason} for path, reason in problems],
    }


def skills_prompt(
    disk: Disk,
    roots: list[str],
    hidden: list[str] | None = None,
    style: str = "lines",
    locations: bool = False,
) -> str:
    left_out = set(hidden or ())
    skills = [
        skill
        for skill in disk.use(_catalog, tuple(roots))[0]
        if not skill.hidden and skill.name not in left_out
    ]
    if style == "names":
        return ", ".join(skill.name for skill in skills)
    if style == "xml":
        return _as_xml(skills) if skills else ""
    return "\n".join(
        _one_line(f"- {name}: {description}" + (f" ({path})" if locations else ""))
        for name, description, path, _ in skills
    )


def _catalog(disk: Disk, roots: tuple[str, ...]) -> tuple[list[FoundSkill], list[tuple[str, str]]]:
    skills: dict[str, FoundSkill] = {}
    problems: dict[str, str] = {}
    size = 0
    for root in dict.fromkeys(roots):
        files, obstacles = tree.walk(disk, root, _SKILL_FILES)
        problems |= {os.path.normpath(f"{root}/{path}"): why for path, why in obstacles}
        prefix = os.path.join(root, "")
        for relative in files:
            path = prefix + relative
            if relative.startswith(".") or "/." in relative:
                problems[path] = "it is in a hidden folder"
                continue
            try:
                skill = disk.use(_read, path)
            except RcdError as error:
                problems[path] = tree.cause(error, path)
                continue
            size = within_limit(size + sum(map(len, skill[:3])), f"the skills under {root}")
            if (first := skills.setdefault(skill.name, skill)) is not skill:
                problems[path] = f"shadowed: {first.path} is also named {skill.name}"
    return list(skills.values()), list(problems.items())


def _read(disk: Disk, path: str) -> FoundSkill:
    keys = (*_NAME_KEYS, *_DESCRIPTION_KEYS, _HIDING_KEY)
    fields = front_matter(disk.read_text(path), path, keys)
    description = next((fields[key] for key in _DESCRIPTION_KEYS if key in fields), None)
    if description is None:
        raise BadFile(f"{path}: the front matter has no description")
    folder = os.path.basename(os.path.normpath(os.path.dirname(path)))
    name = next((fields[key] for key in _NAME_KEYS if key in fields), folder)
    hidden = fields.get(_HIDING_KEY, "").lower() in ("true", "yes", "on")
    return FoundSkill(_one_line(name), description, path, hidden)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _as_xml(skills: list[FoundSkill]) -> str:
    escape = partial(html.escape, quote=False)
    entries = (
        f"  <skill>\n    <name>{escape(name)}</name>\n"
        f"    <description>{escape(_one_line(description))}</description>\n"
        f"    <location>{escape(path)}</location>\n  </skill>\n"
        for name, description, path, _ in skills
    )
    return f"<available_skills>\n{''.join(entries)}</available_skills>"
