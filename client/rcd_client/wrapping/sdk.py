"""`wrap()`: tells which SDK a client is from, without importing any."""

from inspect import iscoroutinefunction
from typing import Any, TypeVar, cast

from rcd_client.calls.sessions import SessionRef
from rcd_client.wrapping.boto import wrap_boto
from rcd_client.wrapping.httpx_sdks import wrap_genai, wrap_stainless
from rcd_protocol.errors import BadRequest

Sdk = TypeVar("Sdk")


def wrap(sdk: Sdk, chat: SessionRef) -> Sdk:
    given: Any = sdk
    if hasattr(given, "with_options") and hasattr(getattr(given, "_client", None), "send"):
        wrapper = wrap_stainless
    elif hasattr(given, "_get_api_client") and hasattr(given, "_api_client"):
        wrapper = wrap_genai
    elif (
        hasattr(given, "converse")
        and hasattr(given, "_make_request")
        and not iscoroutinefunction(given._make_request)
    ):
        wrapper = wrap_boto
    else:
        raise BadRequest(
            "wrap takes a client of openai, anthropic, google-genai or boto3's bedrock-runtime, "
            f"and got {type(sdk).__name__}"
        )
    return cast(Sdk, wrapper(sdk, chat))
