"""A project's header, and its chain of AGENTS.md files."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from rcd_hosts.agent_zero.host import Function, Host, Part
from rcd_hosts.agent_zero.parts.paths import FILE_SOURCES


def _project_files(host: Host) -> None:
    projects, files = import_module("helpers.projects"), import_module("helpers.files")

    @host.patch(projects, "load_project_header")
    def load_project_header(stock: Function, name: str) -> Any:
        path = projects.get_project_meta(name, projects.PROJECT_HEADER_FILE)
        return host.memo(("project", name), lambda: stock(name), files=[path])

    @host.patch(projects, "get_agents_md_chain")
    def get_agents_md_chain(stock: Function, root: str, target: str) -> Any:
        ends = [files.fix_dev_path(root), files.fix_dev_path(target)]

        def compute() -> Any:
            host.rcd.watch(exists=ends)
            top, bottom = (Path(os.path.realpath(end)) for end in ends)
            folders = [top, *(up for up in (bottom, *bottom.parents) if top in up.parents)]
            names = projects.PROJECT_AGENTS_MD_FILES
            host.rcd.watch(files=[folder / name for folder in folders for name in names])
            return stock(root, target)

        return host.memo(("AGENTS.md", ends), compute)


PARTS = (
    Part(
        "project files",
        _project_files,
        (
            *FILE_SOURCES,
            "helpers/files.py:fix_dev_path",
            "helpers/files.py:read_text_files_in_dir",
            "helpers/projects.py:get_agents_md_chain",
            "helpers/projects.py:get_project_meta",
            "helpers/projects.py:load_project_header",
        ),
    ),
)
