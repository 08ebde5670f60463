"""Compacts a list of `<skill>` elements, whatever the words around it."""

import re
from typing import NamedTuple

_SKILL = re.compile(r"\s*<skill>([^<]*(?:<(?!/?skill>)[^<]*)*)</skill>\s*")
_FIELD = re.compile(r"\s*<(name|description|location)>([^<]*)</\1>\s*")


class CatalogItem(NamedTuple):
    name: str
    description: str = ""
    location: str = ""


def parse(text: str) -> list[CatalogItem]:
    """The skills that make up `text`, or none if it holds anything else."""
    skills = []
    for element in _tile(_SKILL, text):
        found = _tile(_FIELD, element[1])
        fields = {field[1]: field[2].strip() for field in found}
        if len(fields) < len(found) or not fields.get("name"):
            return []
        # Quotes need no escape outside an attribute. `&lt;` stays, so that text opens no tag.
        description = fields.get("description", "").replace("&quot;", '"').replace("&apos;", "'")
        skills.append(
            CatalogItem(fields["name"], " ".join(description.split()), fields.get("location", ""))
        )
    # Hosts that keep skills in a set list them in another order in each process.
    return sorted(skills)


def _tile(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Matches that cover `text` from end to end, or none."""
    matches, position = [], 0
    while position < len(text):
        if not (match := pattern.match(text, position)):
            return []
        matches.append(match)
        position = match.end()
    return matches


def as_lines(skills: list[CatalogItem]) -> list[str]:
    return [
        f"- {name}" + (f" ({location})" if location else "") + (f": {about}" if about else "")
        for name, about, location in skills
    ]


def as_names(skills: list[CatalogItem]) -> list[str]:
    """A bare index, with each folder given once so that the model can still open a skill."""
    folders: dict[str, list[str]] = {}
    for name, _, location in skills:
        folder = location.removesuffix(f"/{name}/SKILL.md")
        if folder == location:
            folders.setdefault("", []).extend(as_lines([CatalogItem(name, "", location)]))
        else:
            folders.setdefault(f"At {folder}/NAME/SKILL.md:", []).append(f"- {name}")
    return [line for title, names in sorted(folders.items()) for line in (title, *names) if line]
