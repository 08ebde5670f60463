"""Texts that stress where a tokenizer's pieces end."""

import base64
import itertools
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
    *["<|endoftext|>", "<|im_start|>", "<｜User｜>", "<s>", "</s>", "<mask>", "[INST]", "[CLS]"],
    *["<think>", "</think>", "<tool_call>", "</tool_response>", "</dsml:", "<th", "ink>"],
    *["[REF]", "[REFERENCE_DOC_12]", "a b", "is It", "\u2581", "\u0338", "\u0323", "\u1ac1", "¨"],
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


def short_jumbles(count):
    rng = random.Random(0)
    for _ in range(count):
        text = "".join(rng.choices([*FRAGMENTS, *_WORDS, *" " * 20], k=rng.randrange(12)))
        yield text.encode(errors="ignore").decode()


def sweep(whole):
    """Texts whose tokens show what kind of character each code point was taken for.

    Unless `whole`, long stretches of one kind are only sampled.
    """
    points = [n for n in range(0x110000) if not 0xD800 <= n < 0xE000]
    if not whole:
        points = [n for n in points if n % 499 == 0 or _may_be_disputed(n)]
    for start in range(0, len(points), 512):
        yield "".join(f"{c}'s{c}123 {c}\u0323.a" for c in map(chr, points[start : start + 512]))


def _may_be_disputed(point):
    """The first blocks, and where Unicode has added letters, marks and digits lately."""
    recent = (0xA7C0, 0xA800), (0x10940, 0x10F00), (0x11DB0, 0x11DF0), (0x1E6C0, 0x1E700)
    return point < 0x2100 or any(start <= point < end for start, end in recent)


def count_at_every_cut(tokenizer, text):
    cuts = tokenizer.cuts
    ends = sorted({cuts.next_cut(text, start) for start in range(len(text))} - {len(text)})
    parts = [text[start : end - cuts.implied] for start, end in itertools.pairwise([0, *ends])]
    return sum(tokenizer.count_each([*parts, text[max(ends, default=0) :]]))
