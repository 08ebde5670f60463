"""Each provider's real SDK, with made-up keys and a provider on loopback."""

import inspect

import anthropic
import boto3
import openai
from botocore import UNSIGNED
from botocore.config import Config
from google import genai

from tests.support.chats import BEDROCK_CLAUDE

AWS_ENV = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}
AWS_KEYS = {"aws_access_key_id": "AKIAMADEUP", "aws_secret_access_key": "made-up"}


def sdk_for(api, url, is_async=False, is_signed=True, **options):
    if api == "gemini":
        return genai.Client(
            vertexai=False, api_key="none", http_options={"base_url": url} | options
        )
    if api == "bedrock-converse":
        config = Config(
            retries={"total_max_attempts": 1}, signature_version="v4" if is_signed else UNSIGNED
        )
        return boto3.client(
            "bedrock-runtime", "us-east-1", endpoint_url=url, config=config, **AWS_KEYS
        )
    options = {"api_key": "none", "max_retries": 0} | options
    if api == "anthropic":
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(base_url=url, **options)
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url + "/v1", **options)


def resource(api, sdk):
    if api == "openai-chat":
        return sdk.chat.completions
    return sdk.messages if api == "anthropic" else sdk.responses


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def ask(api, sdk, body, stream=False, is_async=False):
    """What the caller got, as text."""
    if api == "gemini":
        models = sdk.aio.models if is_async else sdk.models
        method = models.generate_content_stream if stream else models.generate_content
        config = {"system_instruction": body["systemInstruction"]}
        answer = method(model="gemini-3-pro", contents=body["contents"], config=config)
    elif api == "bedrock-converse":
        answer = (sdk.converse_stream if stream else sdk.converse)(modelId=BEDROCK_CLAUDE, **body)
        answer = answer["stream" if stream else "output"]
    else:
        answer = resource(api, sdk).create(**body, stream=stream)
    answer = await settled(answer)
    if not stream:
        return str(answer)
    return str([event async for event in answer] if is_async else list(answer))
