"""Which vocabulary a model has, by its name as providers, routers and Ollama write it.

A name that is not listed is refused. So are other people's fine-tunes and distillations, which may
have changed the vocabulary.
"""

import re
from contextlib import suppress
from functools import lru_cache

from rcd_protocol.errors import BadRequest

_LONGEST_NAME = 512

# What stands before the model's own name, once the last slash is behind.
_PREFIX = re.compile(
    r"""(?:
        (?: ft | openai (?:-chat|-responses)? | azure (?:_openai)? | anthropic | bedrock | cerebras
          | deepseek | fireworks | google (?:-gla|-vertex|_genai)? | groq | huggingface | litellm
          | mistral (?:ai)? | ollama | openrouter | together | alibaba | xai ) :
      | (?: (?:us|us-gov|eu|apac|global) \. )? (?: anthropic | meta | mistral | openai | qwen ) \.
      | (?: us | us-gov | eu | apac | global ) \.
      | meta- | databricks-
    )*""",
    re.VERBOSE,
)

_SIZE = r"\d+(?:[.p]\d+)?b"
_SINCE_2025 = r"(?:latest|2[56][01]\d)"
# Each must match the start of a name, and end where a part of it does. The first that does wins.
# Names are in lower case, with "-" for each of "_", ":" and "@". Fireworks writes 2.5 as "2p5".
_MODELS = (
    (r"gpt-oss", "o200k_harmony"),
    (r"gpt-(?:4o|4\.?[15]|[56](?:\.\d+)?|audio|realtime)|o[134]", "o200k_base"),
    (r"chat-latest|chatgpt-4o|codex-mini|computer-use-preview", "o200k_base"),
    (r"llama-?v?3(?:[.p][123])?|llama-guard-?3", "llama-3"),
    (rf"qwen-?3(?:$|-(?:{_SIZE}|coder|embedding|latest|max|next|omni|reranker|vl))", "qwen-3"),
    (r"qwen-?v?2[.p-]?5|qwq-32b-preview", "qwen-2.5"),
    (r"qwq|qwen-(?:max|plus|turbo|flash|long)", "qwen-3"),
    (r"qwen-?(?:2|1[.p]5)", "qwen-2"),
    (r"deepseek[-.](?:chat-)?v3[.p-][12]", "deepseek-r1"),
    (r"deepseek[-.](?:chat-)?v3", "deepseek-v3"),
    (rf"deepseek[-.]r1(?!.*(?:distill|llama|qwen|-(?!671b){_SIZE}))", "deepseek-r1"),
    (r"deepseek-(?:v4(?:[.p]1)?|(?:chat|reasoner|flash)(?:-latest|-free)?$)", "deepseek-v4"),
    (r"mistral-7b(?:-instruct)?-v0[.p-][12]|(?:open-)?mixtral-8x7b", "mistral-v1"),
    (r"mistral-(?:tiny|small|medium)-2312|mistral-(?:small|large)-2402", "mistral-v1"),
    (r"mistral-7b(?:-instruct)?-v0[.p-]3|(?:open-)?mixtral-8x22b-(?:instruct|2404)", "mistral-v3"),
    (r"mistral-large(?:-instruct)?-2407|codestral-(?:2405|22b|mamba)", "mistral-v3"),
    (r"mistral-large(?:-instruct)?-2411|pixtral-large", "mistral-v7"),
    (r"(?:open-)?mistral-nemo(?!-minitron)|pixtral-12b", "mistral-tekken"),
    (r"ministral|magistral|devstral|voxtral|mistral-saba", "mistral-tekken"),
    (rf"(?:codestral|mistral-(?:small|medium|large))-{_SINCE_2025}", "mistral-tekken"),
    (r"mistral-(?:small-(?:24b|4)|(?:small|medium|large)-3(?:\.\d)?)", "mistral-tekken"),
)
_RULES = [(re.compile(rf"(?:{start})(?:$|-)"), vocabulary) for start, vocabulary in _MODELS]

_UNPUBLISHED = (
    (re.compile("claude|opus|sonnet|haiku"), "Anthropic"),
    (re.compile("gemini"), "Google"),
)


def vocabulary_of_model(model: str) -> str:
    """One of tiktoken's encodings, or a name in `bundled.RECIPES`."""
    if len(model) > _LONGEST_NAME:
        raise _unknown(model)
    return _look_up(model)


@lru_cache(256)
def _look_up(model: str) -> str:
    route, _, name = model.lower().rpartition("/")
    name = re.sub("[_:@]", "-", _PREFIX.sub("", name, count=1))
    # Ollama gives the bare name to a distillation.
    if "ollama" in f"{route} {model.partition(':')[0]}" and name.startswith("deepseek-r1"):
        name += "" if "671b" in name else "-distill"
    for rule, vocabulary in _RULES:
        if rule.match(name):
            return vocabulary

    from tiktoken import encoding_name_for_model  # few daemons need it

    for spelling in (name, model):
        with suppress(KeyError):
            return encoding_name_for_model(spelling)
    for rule, maker in _UNPUBLISHED:
        if rule.match(name):
            raise BadRequest(
                f"the model {model[:100]!r} has no public tokenizer, so only {maker}'s API can "
                "count for it; name an encoding if an estimate will do"
            )
    raise _unknown(model)


def _unknown(model: str) -> BadRequest:
    return BadRequest(
        f"the tokenizer of the model {model[:100]!r} is not known; "
        "give the path of its tokenizer.json as `tokenizer`, or name an encoding"
    )
