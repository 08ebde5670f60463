"""Checks a request against the types of the provider's own SDK. An unknown key does not pass."""

import collections.abc
import functools
import types
import typing

import typing_extensions


def check(api, body):
    if api == "gemini":
        from google.genai.types import Content, Tool

        for content in (*body["contents"], body["systemInstruction"]):
            Content.model_validate(content)
        for tool in body.get("tools", []):
            Tool.model_validate(tool)
    elif api == "bedrock-converse":
        from botocore.validate import validate_parameters

        validate_parameters(body | {"modelId": "any"}, _converse())
    elif fault := _fault(body, _request_type(api), "body"):
        raise AssertionError(fault)


@functools.cache
def _converse():
    from botocore.session import get_session

    service = get_session().get_service_model("bedrock-runtime")
    return service.operation_model("Converse").input_shape


def _request_type(api):
    from anthropic.types.beta import message_create_params
    from openai.types.chat import completion_create_params
    from openai.types.responses import response_create_params

    return {
        "anthropic": message_create_params.MessageCreateParamsNonStreaming,
        "openai-chat": completion_create_params.CompletionCreateParamsNonStreaming,
        "openai-responses": response_create_params.ResponseCreateParamsNonStreaming,
    }[api]


@functools.cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _fault(value, kind, path):
    """Why `value` is no `kind`, or None. Of a union's faults, the one that got furthest."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _fault(value, args[0], path)
    if origin in (typing.Union, types.UnionType):
        faults = []
        for option in args:
            faults.append(_fault(value, option, path))
            if not faults[-1]:
                return None
        return max(faults, key=lambda fault: fault.partition(":")[0].count("."))
    if origin is typing.Literal:
        return None if value in args else f"{path}: {value!r} is not among {args}"
    if typing_extensions.is_typeddict(kind):
        return _mapping_fault(value, _fields(kind), path)
    if origin in (list, collections.abc.Iterable) or "Sequence" in str(origin):
        if not isinstance(value, list):
            return f"{path}: not a list"
        faults = (_fault(item, args[0], f"{path}.{n}") for n, item in enumerate(value))
        return next(filter(None, faults), None)
    plain = (int, float) if kind is float else origin or kind
    return None if isinstance(value, plain) else f"{path}: not a {kind}"


def _mapping_fault(value, fields, path):
    if not isinstance(value, dict):
        return f"{path}: not a mapping"
    required = {key for key, kind in fields.items() if typing.get_origin(kind) is typing.Required}
    if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
        return f"{path}: unknown or missing {sorted(wrong)}"
    faults = (_fault(item, fields[key], f"{path}.{key}") for key, item in value.items())
    return next(filter(None, faults), None)
