"""Plugin configs and model presets."""

import glob
import os
from importlib import import_module
from typing import Any

from rcd_hosts.agent_zero.host import Function, Host, Part, UseStock
from rcd_hosts.agent_zero.parts.paths import FILE_SOURCES, PLUGIN_SOURCES, PluginFolders

EXTENSIBLE_SOURCES = ("helpers/cache.py:determine_cache_key", "helpers/extension.py:extensible")

_MODEL_CONFIG = "plugins/_model_config/helpers/model_config.py"
_PRESET_SOURCES = (
    f"{_MODEL_CONFIG}:get_presets",
    "helpers/files.py:read_file_json",
    "helpers/plugins.py:find_plugin_dir",
    "helpers/plugins.py:determine_plugin_asset_path",
)
# A plugin may rewrite its config in any way at all. These two do so from files alone.
KNOWN_HOOKS = ("plugins/_model_config/hooks.py", "plugins/_skills/hooks.py")
_NOT_LOADED = object()


def _watch_presets(host: Host) -> None:
    plugins = import_module("helpers.plugins")
    names = ("plugin.yaml", "presets.yaml", "mode_presets_fallback.yaml", "config.json")
    roots = plugins.get_plugin_roots("_model_config")
    host.rcd.watch(files=[os.path.join(root, name) for root in roots for name in names])


def _presets(host: Host) -> None:
    @host.patch(import_module("plugins._model_config.helpers.model_config"), "get_presets")
    def get_presets(stock: Function, project_name: str | None = None) -> Any:
        if project_name:
            raise UseStock

        def compute() -> Any:
            _watch_presets(host)
            return stock()

        return host.memo("presets", compute)


def _plugin_configs(host: Host) -> None:
    plugins, projects = import_module("helpers.plugins"), import_module("helpers.projects")
    cache, folders = import_module("helpers.cache"), PluginFolders(host)

    def watch(name: str, project: str, profile: str) -> None:
        places = [os.path.join(host.root, "usr"), host.root]
        if project:
            places.append(projects.get_project_meta(project))
        if profile:
            every = places + plugins.get_enabled_plugin_paths(None)
            places += [os.path.join(place, "agents", profile) for place in every]
        files = [os.path.join(place, "plugins", name, "config.json") for place in places]
        for root in plugins.get_plugin_roots(name):
            files += os.path.join(root, "plugin.yaml"), os.path.join(root, "default_config.yaml")
        if any(map(glob.has_magic, files)):
            raise UseStock
        host.rcd.watch(files=files)
        if name == "_model_config":
            _watch_presets(host)

    def get_plugin_config(
        stock: Function,
        plugin_name: str,
        agent: Any = None,
        project_name: str | None = None,
        agent_profile: str | None = None,
    ) -> Any:
        def state() -> tuple[Any, ...]:
            hooks = cache.get(plugins.HOOKS_CACHE_AREA, plugin_name, _NOT_LOADED)
            hook = getattr(hooks, "get_plugin_config", None)
            if hooks is _NOT_LOADED or (hook and not is_known(hook)):
                raise UseStock
            project, profile = project_name, agent_profile
            if project is None and agent is not None:
                project = projects.get_context_project_name(agent.context)
            if profile is None and agent is not None:
                profile = agent.config.profile
            process = bool(hook), folders.state(None), host.environment()
            return "config", plugin_name, project, profile, process

        def compute() -> Any:
            watch(*state()[1:4])
            return stock(plugin_name, agent, project_name, agent_profile)

        return host.memo(state, compute)

    def is_known(hook: Any) -> bool:
        return host.release.knows_code(getattr(hook, "__code__", None), KNOWN_HOOKS)

    host.patch_extensible(plugins, "get_plugin_config", get_plugin_config)


PARTS = (
    Part("model presets", _presets, (*FILE_SOURCES, *_PRESET_SOURCES)),
    Part(
        "plugin configs",
        _plugin_configs,
        (
            *PLUGIN_SOURCES,
            *EXTENSIBLE_SOURCES,
            *_PRESET_SOURCES,
            f"{_MODEL_CONFIG}:resolve_config_settings",
            "helpers/plugins.py:get_plugin_config",
            "helpers/settings.py:get_default_value",
            "helpers/skills.py:normalize_skills_config",
        ),
    ),
)
