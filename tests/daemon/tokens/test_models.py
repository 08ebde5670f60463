import pytest
import tiktoken.model
from hypothesis import given, settings

from rcd_daemon.tokens.bundled import RECIPES, BundledTokenizer
from rcd_daemon.tokens.counter import Counter
from rcd_daemon.tokens.encodings import BUILT_IN, VOCABULARY_OF
from rcd_daemon.tokens.models import vocabulary_of_model
from rcd_protocol.errors import BadRequest
from tests.daemon.tokens import texts
from tests.support.vocabularies import MODELS, every_word, model_oracle

NAMES = {
    "o200k_base": """gpt-4o azure/gpt-4o openai/gpt-4o openai:gpt-4o openrouter/openai/gpt-4o-mini
        azure/eu/gpt-4.1-2025-04-14 GPT-4o gpt-5.2-codex gpt-5.6-sol gpt-6-astra gpt-6.1-sol o3-pro
        codex-mini-latest gpt-realtime ft:gpt-4.1-mini-2025-04-14:acme::x1 ft:o4-mini-2025-04-16""",
    "o200k_harmony": "gpt-oss:20b groq/openai/gpt-oss-120b openai.gpt-oss-120b-1:0",
    "cl100k_base": "azure/gpt-35-turbo ft:gpt-3.5-turbo:acme::x gpt-4-0125-preview ft:gpt-4-0613",
    "llama-3": """meta-llama/Llama-3.3-70B-Instruct meta-llama/Meta-Llama-3-8B llama3.1:8b
        groq:llama-3.1-8b-instant bedrock/us.meta.llama3-2-1b-instruct-v1:0 ollama/llama3
        accounts/fireworks/models/llama-v3p1-8b-instruct databricks-meta-llama-3-1-8b-instruct""",
    "qwen-2": "Qwen/Qwen2-7B-Instruct qwen2:1.5b qwen1.5-72b-chat qwen2-1.5b qwen2-57b-a14b",
    "qwen-2.5": "Qwen/Qwen2.5-Coder-32B qwen2.5:7b qwen-2.5-72b qwen2p5-14b QwQ-32B-Preview",
    "qwen-3": """qwen3 qwen3:4b Qwen/Qwen3-0.6B qwen3-8b qwen-3-32b qwen3-1p7b qwen3-coder-plus
        qwen.qwen3-235b-a22b-2507-v1:0 dashscope/qwen-plus qwq-32b qwen/qwen3-max""",
    "deepseek-v3": "deepseek-ai/DeepSeek-V3 deepseek/deepseek-chat-v3-0324",
    "deepseek-r1": """deepseek-ai/DeepSeek-R1-0528 us.deepseek.r1-v1:0 ollama/deepseek-r1:671b
        deepseek-v3.1 deepseek-v3p2 deepseek/deepseek-chat-v3.1""",
    "deepseek-v4": "deepseek-chat deepseek/deepseek-reasoner deepseek:deepseek-v4-pro",
    "mistral-v1": """mistralai/Mistral-7B-Instruct-v0.2 open-mixtral-8x7b mixtral:8x7b
        mistral.mistral-7b-instruct-v0:2 mistral-large-2402""",
    "mistral-v3": "Mistral-7B-v0.3 Mixtral-8x22B-Instruct-v0.1 mistral-large@2407 codestral-2405",
    "mistral-v7": "mistral-large-2411 pixtral-large-latest eu.mistral.pixtral-large-2502-v1:0",
    "mistral-tekken": """mistral/mistral-large-latest mistral-small-2503 codestral-2508 mistral-nemo
        ministral-8b-latest devstral-small mistral-medium-3.5 Mistral-Small-24B-Instruct-2501""",
}
# These have other vocabularies than their neighbours, or several under one name, or one unknown.
UNKNOWN = """qwen3.5-27b qwen3-5-27b qwen3-8-max qwen3p7-plus qwen38-27b qwen4-max qwen llama
    llama-4-scout llama-2-7b codellama llama-30b llama-guard-4-12b Hermes-3-Llama-3.1-70B
    DeepSeek-R1-Distill-Llama-70B deepseek-r1-0528-qwen3-8b deepseek-r1:8b ollama/deepseek-r1
    ollama:deepseek-r1 deepseek-coder deepseek-v2.5 deepseek-chat-v2 deepseek-v5 mistral mistral-7b
    mistral-small mistral-small-2409 mistral-large-4 gpt-7 gpt-40 gemma-3-27b-it grok-4"""


@pytest.mark.parametrize("vocabulary", NAMES)
def test_names_as_providers_write_them(vocabulary):
    names = NAMES[vocabulary].split()
    assert {name: vocabulary_of_model(name) for name in names} == dict.fromkeys(names, vocabulary)


def test_every_name_in_tiktokens_table_has_tiktokens_encoding():
    prefixed = [f"{start.rstrip('-')}-0125" for start in tiktoken.model.MODEL_PREFIX_TO_ENCODING]
    for name in (*tiktoken.model.MODEL_TO_ENCODING, *prefixed):
        assert vocabulary_of_model(name) == tiktoken.encoding_name_for_model(name), name


@pytest.mark.parametrize("name", [*UNKNOWN.split(), "", pytest.param("gpt-4o-" * 999, id="long")])
def test_no_vocabulary_is_guessed(name):
    with pytest.raises(BadRequest, match=r"is not known; give the path of its tokenizer\.json"):
        vocabulary_of_model(name)


@pytest.mark.parametrize(
    "name",
    [
        *["claude-sonnet-4-5", "anthropic/claude-opus-4.1", "anthropic:claude-3-5-haiku-latest"],
        *["bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", "gemini/gemini-2.5-pro"],
    ],
)
def test_a_model_without_a_public_tokenizer_is_refused_with_that_reason(name):
    with pytest.raises(BadRequest, match="has no public tokenizer"):
        vocabulary_of_model(name)


def test_every_vocabulary_has_an_oracle_and_names():
    assert set(map(vocabulary_of_model, MODELS)) == set(RECIPES) - set(BUILT_IN)
    assert set(NAMES) - set(VOCABULARY_OF) == set(RECIPES) - set(BUILT_IN)


@pytest.fixture(scope="module", params=MODELS)
def pair(request):
    """rcd's tokenizer for a model, and the count of its maker's."""
    return BundledTokenizer(vocabulary_of_model(request.param)), model_oracle(request.param)


def test_no_cut_changes_a_count(pair):
    tokenizer, true_count = pair
    for text in texts.short_jumbles(1500):
        assert texts.count_at_every_cut(tokenizer, text) == true_count(text), text


@settings(max_examples=12)
@given(texts.long_texts, texts.awkward)
def test_any_text_counts_as_with_the_makers_tokenizer(pair, long_text, short_text):
    tokenizer, true_count = pair
    samples = [long_text[:17_000], short_text]
    assert Counter(tokenizer).count_each(samples) == list(map(true_count, samples))


def test_the_libraries_agree_on_what_kind_each_character_is(pair, long):
    tokenizer, true_count = pair
    for text in texts.sweep(long):
        assert tokenizer.count_each([text]) == [true_count(text)], f"from U+{ord(text[0]):04X}"


def test_the_words_of_a_large_vocabulary_count_the_same(pair, long):
    tokenizer, true_count = pair
    words = every_word()[:: 1 if long else 40]
    assert tokenizer.count_each(words) == list(map(true_count, words))
