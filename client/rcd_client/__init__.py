"""The Python client of rcd, the runtime cache daemon."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rcd_protocol import __version__
from rcd_protocol.errors import (
    BadFile,
    BadRequest,
    ForeignView,
    InternalError,
    LimitExceeded,
    NotFound,
    RcdError,
    StorageError,
    TemplateError,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "BadFile",
    "BadRequest",
    "CacheWarning",
    "Client",
    "Companion",
    "ForeignView",
    "Frozen",
    "InternalError",
    "Jinja",
    "Layer",
    "LimitExceeded",
    "NotFound",
    "Prepared",
    "Problem",
    "RcdError",
    "Session",
    "Skill",
    "SkillListing",
    "StorageError",
    "SystemPrompt",
    "TemplateError",
    "Unavailable",
    "__version__",
]

if TYPE_CHECKING:
    from rcd_client.async_client import AsyncClient
    from rcd_client.calls.files import Problem, Skill, SkillListing
    from rcd_client.calls.prompts import SystemPrompt
    from rcd_client.calls.sessions import CacheWarning, Frozen, Prepared
    from rcd_client.calls.templates import Companion
    from rcd_client.client import Client
    from rcd_client.jinja.options import Jinja
    from rcd_client.layers import Layer
    from rcd_client.session import Session
else:
    # Imported when first used: asyncio alone takes longer than all the rest, and `rcd status`
    # needs none of these.
    _MODULES = {
        ".async_client": ("AsyncClient",),
        ".calls.files": ("Problem", "Skill", "SkillListing"),
        ".calls.prompts": ("SystemPrompt",),
        ".calls.sessions": ("CacheWarning", "Frozen", "Prepared"),
        ".calls.templates": ("Companion",),
        ".client": ("Client",),
        ".jinja.options": ("Jinja",),
        ".layers": ("Layer",),
        ".session": ("Session",),
    }

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
