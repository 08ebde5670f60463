"""LangChain's chat models make SDK clients of their own, one for each way of calling."""

from typing import Any, TypeVar, cast

from rcd_client import AsyncClient, BadRequest, Client

Model = TypeVar("Model")


def wrap_model(rcd: Client | AsyncClient, model: Model, /, **options: Any) -> Model:
    """A copy of a chat model for all conversations. `options` are those of `session`."""
    given: Any = model
    kinds = {kind.__name__ for kind in type(model).__mro__}
    clients: dict[str, Any] = {}
    if "BaseChatOpenAI" in kinds:
        for root, part in (("root_client", "client"), ("root_async_client", "async_client")):
            # There is no blocking client where the key comes from a coroutine.
            if sdk := getattr(given, root):
                clients[root] = rcd.wrap(sdk, **options)
                clients[part] = clients[root].chat.completions
    elif "ChatAnthropic" in kinds:
        # Not its fields `client` and `async_client`, which turn off its check for a cut stream.
        for name in ("_client", "_async_client"):
            clients[name] = rcd.wrap(getattr(given, name), **options)
    elif "ChatGoogleGenerativeAI" in kinds:
        clients["client"] = rcd.wrap(given.client, **options)
    if not clients:
        raise BadRequest(
            "wrap_model takes a ChatOpenAI, ChatAnthropic or ChatGoogleGenerativeAI, "
            f"before any tools are bound to it, and got {type(model).__name__}"
        )
    return cast(Model, given.model_copy(update=clients))
