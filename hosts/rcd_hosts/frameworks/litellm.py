"""LiteLLM ignores a wrapped client for every provider but OpenAI.

Its callbacks can edit a request, but cannot send it again when a provider refuses the edit. So rcd
steps in where LiteLLM gets its HTTP clients, and sees each body in the provider's own form.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from inspect import getattr_static, unwrap
from types import SimpleNamespace
from typing import Any

from rcd_client import AsyncClient, BadRequest, Client


def install(rcd: Client | AsyncClient, /, **options: Any) -> None:
    """Sends this process's LiteLLM calls through sessions. `options` are those of `session`."""
    try:
        litellm = import_module("litellm")
        handlers = import_module("litellm.llms.custom_httpx.http_handler")
        openai = import_module("litellm.llms.openai.common_utils").BaseOpenAILLM
        properties = {
            kind: kind.client for kind in (handlers.HTTPHandler, handlers.AsyncHTTPHandler)
        }
        names = ("_get_sync_http_client", "_get_async_http_client")
        factories = {name: getattr_static(openai, name).__func__ for name in names}
    except (ImportError, AttributeError):
        raise BadRequest("rcd needs a newer LiteLLM; run `pip install -U litellm`") from None

    def wrapped(http: Any) -> Any:
        holder = SimpleNamespace(_client=http, with_options=lambda http_client: http_client)
        return rcd.wrap(holder, **options)

    def wrapping(get: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(get)(lambda *args, **kwargs: wrapped(get(*args, **kwargs)))

    wrapped(litellm.module_level_client.client)  # a bad option is refused here, and not in a call
    for kind, stock in properties.items():
        kind.client = stock.getter(wrapping(unwrap(stock.fget)))
    for name, make in factories.items():
        setattr(openai, name, staticmethod(wrapping(unwrap(make))))
    litellm.in_memory_llm_clients_cache.flush_cache()  # OpenAI clients from before now
