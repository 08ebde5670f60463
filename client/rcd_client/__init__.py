"""The Python client of rcd, the runtime cache daemon."""

from typing import TYPE_CHECKING, Any

from rcd_client.calls.files import Problem, Skill, SkillListing
from rcd_client.calls.prompts import SystemPrompt
from rcd_client.calls.sessions import CacheWarning, Frozen, Prepared
from rcd_client.calls.templates import Companion
from rcd_client.client import Client
from rcd_client.layers import Layer
from rcd_client.session import Session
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
else:

    def __getattr__(name: str) -> Any:
        # asyncio takes longer to import than all the rest.
        if name == "AsyncClient":
            from rcd_client.async_client import AsyncClient

            return AsyncClient
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
