"""Texts that stress where a tokenizer's pieces end."""

import base64
import json
import random

from hypothesis import strategies as st

FRAGMENTS = [
    *"aZsStTdm019 \t\n\r/'\".,:=-_{}\\\x00\x1c\x7f\x85\xa0\u2028\u3000",
    *"éßſK\u0301\u093fकЖяʕǅʰ²٣漢あカー한。，！’😀\u200d",
    *["\ud83d", "\ude00", "\ud83d\ude00", "\u088f", "\U000323b0", "\U00010940"],
    *[
        "'s",
        "'LL",
        "'re",
        "'v",
        "  ",
        "\n\n",
        "\r\n",
        " \n",
        "123",
        "the",
        "The",
        "HTTP",
        "...",
        "//",
    ],
    "<|endoftext|>",
]
awkward = st.lists(st.sampled_from(FRAGMENTS) | st.characters(), max_size=40).map("".join)

_SENTENCE = "the of agent Tool's result isn't HTTPServer 2027 3.14 (see) a_b naïve return x=1;"
_WORDS = _SENTENCE.split()


def prose(size, seed=0):
    rng = random.Random(seed)
    ends = rng.choices([" ", ", ", ".\n", "\n\n", "\n    "], [30, 3, 2, 1, 1], k=size // 3 + 1)
    return "".join(rng.choice(_WORDS) + end for end in ends)[:size]


def one_line_json(size, seed=0):
    rng = random.Random(seed)
    rows = [
        {"id": rng.randrange(10**9), "text": prose(20, rng.random())} for _ in range(size // 30)
    ]
    return json.dumps(rows, separators=(",", ":"))[:size]


def cjk(size, seed=0):
    rng = random.Random(seed)
    alphabet = [chr(0x4E00 + n) for n in range(150)] + list("のはをカー，。「」")
    return "".join(rng.choices(alphabet, k=size))


def base64_text(size, seed=0):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()[:size]


def long_runs(size, seed=0):
    rng = random.Random(seed)
    runs = (rng.choice(FRAGMENTS) * rng.randrange(size // 3 + 2) for _ in range(12))
    return "".join(runs)[:size]


def jumble(size, seed=0):
    return "".join(random.Random(seed).choices(FRAGMENTS, k=size))[:size]


KINDS = [prose, one_line_json, cjk, base64_text, long_runs, jumble]
long_texts = st.builds(
    lambda kind, size, seed: kind(size, seed),
    st.sampled_from(KINDS),
    st.sampled_from([3_000, 17_000, 40_000]),
    st.integers(0, 1000),
)
