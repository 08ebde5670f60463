"""Search directories and agent profiles."""

import glob
import os
from importlib import import_module
from typing import Any

from rcd_hosts.agent_zero.host import Function, Host, Part, UseStock

# Agent Zero keeps the results for extensions itself, and asks for the others seldom.
_SEARCHED_OFTEN = (("prompts",), ("skills",))

FILE_SOURCES = tuple(
    f"helpers/files.py:{name}"
    for name in ("exists", "read_file", "get_abs_path", "find_existing_paths_by_pattern")
)
PLUGIN_SOURCES = (
    *FILE_SOURCES,
    "helpers/cache.py:get",
    "helpers/cache.py:determine_cache_key",
    "helpers/plugins.py:get_enabled_plugin_paths",
    "helpers/projects.py:get_project_meta",
    "helpers/projects.py:get_context_project_name",
)


class PluginFolders:
    """What `get_enabled_plugin_paths` depends on.

    Agent Zero keeps these lists until its watchdog fires, so they count as state, not as files.
    But it does not keep an empty one, and looks at the disk again.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._plugins = import_module("helpers.plugins")
        self._cache = import_module("helpers.cache")

    def state(self, agent: Any, *subpaths: str) -> int:
        plugins, cache = self._plugins, self._cache
        scope = cache.determine_cache_key(agent)
        area = plugins.ENABLED_PLUGINS_PATHS_CACHE_AREA
        names = cache.get(plugins.ENABLED_PLUGINS_LIST_CACHE_AREA, scope)
        folders = cache.get(area, scope)
        if not (names and folders):
            names = plugins.get_enabled_plugins(agent)
            folders = plugins.get_enabled_plugin_paths(agent)
        inside = cache.get(area, scope + subpaths) or ()
        return self._host.serial((*names, None, *folders, None, *inside))

    def watch(self, agent: Any, *subpaths: str) -> None:
        if glob.has_magic(os.path.join(self._host.root, *subpaths)):
            raise UseStock
        names = self._plugins.get_enabled_plugins(agent)
        roots = [root for name in names for root in self._plugins.get_plugin_roots(name)]
        if any(map(glob.has_magic, names)):
            raise UseStock
        inside = (self._plugins.META_FILE_NAME, os.path.join(*subpaths))
        self._host.rcd.watch(exists=[os.path.join(root, end) for root in roots for end in inside])


def _search_directories(host: Host) -> None:
    subagents, projects = import_module("helpers.subagents"), import_module("helpers.projects")
    folders = PluginFolders(host)

    @host.patch(subagents, "get_paths")
    def get_paths(stock: Function, agent: Any, *subpaths: str, **options: Any) -> Any:
        if options or not agent or subpaths not in _SEARCHED_OFTEN or not host.link.watches_usr:
            raise UseStock

        def state() -> tuple[Any, ...]:
            profile, project = (
                agent.config.profile,
                projects.get_context_project_name(agent.context),
            )
            return "paths", subpaths, profile, project, folders.state(agent, "agents", profile)

        def compute() -> Any:
            _, _, profile, project, _ = state()
            if profile:
                folders.watch(agent, "agents", profile)
            if profile and project:
                host.rcd.watch(exists=[projects.get_project_meta(project, "agents", profile)])
            host.rcd.watch(exists=stock(agent, *subpaths, must_exist_completely=False))
            return stock(agent, *subpaths)

        return host.memo(state, compute)


def _profiles(host: Host) -> None:
    subagents, projects = import_module("helpers.subagents"), import_module("helpers.projects")
    plugins, folders = import_module("helpers.plugins"), PluginFolders(host)

    @host.patch(subagents, "get_available_agents_dict")
    def available_agents(stock: Function, project_name: str | None) -> Any:
        def compute() -> Any:
            folders.watch(None, "agents")
            own = (subagents.DEFAULT_AGENTS_DIR, subagents.USER_AGENTS_DIR)
            roots = [os.path.join(host.root, folder) for folder in own]
            roots += plugins.get_enabled_plugin_paths(None, "agents")
            host.rcd.watch(dirs=roots)
            files = [
                os.path.join(root, profile, name)
                for root in filter(os.path.isdir, roots)
                for profile in os.listdir(root)
                for name in ("agent.yaml", "agent.json")
            ]
            if project_name:
                files.append(projects.get_project_meta(project_name, "agents.json"))
            host.rcd.watch(files=files)
            return stock(project_name)

        def state() -> object:
            return "profiles", project_name, folders.state(None, "agents")

        return {
            name: item.model_copy(update={"origin": item.origin.copy()})
            for name, item in host.memo(state, compute, copy=False).items()
        }


PARTS = (
    Part(
        "search directories",
        _search_directories,
        (*PLUGIN_SOURCES, "helpers/subagents.py:get_paths"),
    ),
    Part(
        "agent profiles",
        _profiles,
        (
            *PLUGIN_SOURCES,
            "helpers/files.py:get_subdirectories",
            "helpers/projects.py:load_project_subagents",
            "helpers/subagents.py:get_available_agents_dict",
        ),
    ),
)
