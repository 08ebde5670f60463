"""Prompt templates."""

from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.templates import jinja_files
from rcd_daemon.templates.compiler import Template, compile_plan
from rcd_daemon.templates.filling import Companions, SentVariables, fill, received
from rcd_daemon.templates.lookup import check_call


def render(
    disk: Disk,
    name: str,
    dirs: list[str],
    variables: SentVariables = None,
    base: str | None = None,
    strict: bool = False,
    companions: Companions | None = None,
) -> str:
    template = Template(name, tuple(dirs), base, parsing=False, companions=bool(companions))
    text: str = fill(disk, template, received(variables), strict, companions)
    return text


def parse(
    disk: Disk,
    name: str,
    dirs: list[str],
    variables: SentVariables = None,
    base: str | None = None,
    strict: bool = False,
) -> Any:
    template = Template(name, tuple(dirs), base, parsing=True, companions=False)
    return fill(disk, template, received(variables), strict)


def plan(
    disk: Disk,
    name: str,
    dirs: list[str],
    base: str | None = None,
    parsing: bool = False,
    companions: bool = False,
    keep_bom: bool = False,
    inputs: list[list[Any]] | None = None,
) -> dict[str, Any]:
    template = Template(name, tuple(dirs), base, parsing, companions, keep_bom)
    return compile_plan(disk, template, tuple(map(tuple, inputs or ())))


def jinja_template(
    disk: Disk, name: str, dirs: list[str], more: list[str] | None = None
) -> dict[str, Any]:
    check_call(name, tuple(dirs))
    names = dict.fromkeys((name, *(more or ())), tuple(dirs))
    return {"files": jinja_files.collect(disk, names, tuple(dirs))}
