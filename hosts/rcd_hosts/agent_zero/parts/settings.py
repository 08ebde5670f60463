"""Settings, and the listing of secret keys. All of it stays in Agent Zero's process."""

import marshal
import os
import sys
from functools import lru_cache
from importlib import import_module
from typing import Any

from rcd_hosts.agent_zero.host import Function, Host, Part, UseStock
from rcd_hosts.agent_zero.parts.configs import EXTENSIBLE_SOURCES
from rcd_hosts.agent_zero.parts.paths import FILE_SOURCES

# These read one or two plain fields of `get_settings()`, and let go of the rest.
KNOWN_READERS = (
    "extensions/python/message_loop_prompts_after/_75_include_workdir_extras.py",
    "extensions/python/system_prompt/_13_secrets_prompt.py",
    "helpers/mcp_handler.py:MCPConfig.get_project_instance",
    "plugins/_promptinclude/extensions/python/system_prompt/_16_promptinclude.py",
    "prompts/agent.system.main.tips.py",
)
KNOWN_KEY_HOOKS = (
    "plugins/_oauth/extensions/python/_functions/models/get_api_key/end/"
    "_20_oauth_account_dummy_key.py",
)


def _settings(host: Host) -> None:
    settings, runtime = import_module("helpers.settings"), import_module("helpers.runtime")

    @host.patch(settings, "normalize_settings")
    def normalize_settings(stock: Function, given: Any) -> Any:
        if given is not settings._settings:  # one that is being saved
            raise UseStock

        def state() -> object:
            return "settings", marshal.dumps(given, 2), host.environment(), runtime.is_dockerized()

        def compute() -> Any:
            git = os.path.join(host.root, ".git")  # the version is what `git describe` says
            files = [os.path.join(git, name) for name in ("HEAD", "packed-refs", "shallow")]
            files.append(os.path.join(host.root, "conf/workdir.gitignore"))
            host.rcd.watch(exists=[git], files=files)
            if os.path.isfile(git):  # a worktree, whose references are elsewhere
                raise UseStock
            host.rcd.watch(trees=[os.path.join(git, "refs"), os.path.join(git, "reftable")])
            return stock(given)

        return host.memo(state, compute)


def _unused_credentials(host: Host) -> None:
    """Looking up every provider's key takes longer than all else in a prompt, which uses none."""
    settings, knows = import_module("helpers.settings"), host.release.knows_code
    get_settings = settings.get_settings.__code__
    hooks = [
        host.hooks_of(import_module("models").get_api_key),
        host.hooks_of(import_module("helpers.plugins").get_plugin_config),
        host.hooks_of(settings.get_default_secrets_manager),
    ]

    @lru_cache(maxsize=1)
    def keys_rotate(_environment: int) -> bool:
        return any("API_" in name and "," in value for name, value in os.environ.items())

    @host.patch(settings, "_load_sensitive_settings")
    def load_sensitive_settings(_stock: Function, _settings: Any) -> None:
        caller, reader = sys._getframe(2), sys._getframe(3)
        unseen = (
            caller.f_code is get_settings
            and knows(reader.f_code, KNOWN_READERS)
            and not keys_rotate(host.environment())  # each look-up moves on to the next key
            and all(knows(c.execute.__code__, KNOWN_KEY_HOOKS) for of in hooks for c in of(None))
        )
        if not unseen:
            raise UseStock


def _secret_listing(host: Host) -> None:
    @host.patch(import_module("helpers.secrets").SecretsManager, "get_secrets_for_prompt")
    def get_secrets_for_prompt(stock: Function, manager: Any) -> Any:
        if len(manager._files) == 1:  # such a manager keeps what it read, for its next save
            raise UseStock
        files = [os.path.join(host.root, name) for name in manager._files]
        return host.memo("secret listing", lambda: stock(manager), files=files)


PARTS = (
    Part(
        "settings",
        _settings,
        (
            *FILE_SOURCES,
            "helpers/dotenv.py:get_dotenv_value",
            "helpers/files.py:get_abs_path_dockerized",
            "helpers/git.py:get_version",
            "helpers/runtime.py:get_persistent_id",
            "helpers/settings.py:normalize_settings",
        ),
    ),
    Part(
        "the credentials in settings",
        _unused_credentials,
        (*EXTENSIBLE_SOURCES, "helpers/settings.py:get_settings", "models.py:get_api_key"),
    ),
    Part(
        "the secret listing",
        _secret_listing,
        (*FILE_SOURCES, "helpers/secrets.py:SecretsManager.get_secrets_for_prompt"),
    ),
)
