"""Amazon Bedrock's Converse. A cache marker is a block of its own."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from ..engine.conversation import Carrier, Speaker, Trait
from .base import Dialect, Holder, Json, Path

_MODEL = re.compile(r"/model/(.+)/converse")


class Bedrock(Dialect):
    api = "bedrock-converse"
    text_type = None
    joins_text = False
    markers_are_limited = True
    settings = ("additionalModelRequestFields", "performanceConfig", "serviceTier")

    @classmethod
    def model_of(cls, body: Json, url: str) -> str:
        return (
            unquote(found[1]) if (found := _MODEL.search(url)) else str(body.get("modelId") or "")
        )

    def holders(self) -> Iterator[Holder]:
        if self.body.get("system"):
            yield Holder(["system"], "system", ["system"])
        yield from super().holders()

    def _results(self, message: Json) -> list[Json]:
        return [
            b["toolResult"] for b in self.parts_of(message) if type(b.get("toolResult")) is dict
        ]

    def speaker(self, message: Json) -> Speaker:
        return Speaker.TOOL if self._results(message) else super().speaker(message)

    def traits(self, message: Json) -> Trait:
        keys, traits = {key for block in self.parts_of(message) for key in block}, Trait(0)
        if "reasoningContent" in keys:
            traits |= Trait.SIGNED
        return traits | Trait.CHANGES_TOOLS if keys & {"toolAddition", "toolRemoval"} else traits

    def call_ids(self, message: Json) -> Sequence[object]:
        return [result.get("toolUseId") for result in self._results(message)]

    def output_limit(self) -> object:
        return self.at(["inferenceConfig", "maxTokens"])

    def flags(self) -> dict[str, bool]:
        return {"needs_markers": "claude" in self.model_of(self.body, self.url)}

    def tools_path(self) -> Path:
        return ["toolConfig", "tools"]

    def tool_name(self, tool: Json) -> str:
        spec = next(iter(tool.values()), None)
        return str(spec.get("name") if type(spec) is dict else spec)

    def is_function(self, tool: Json) -> bool:
        return "toolSpec" in tool

    def fits(self, position: int, carrier: Carrier) -> bool:
        is_listed = type(self.messages[self.lead + position - 1].get("content")) is list
        return carrier in ("user", "result") and is_listed and super().fits(position, carrier)

    def result_path(self, index: int) -> Path | None:
        blocks: list[Any] = self.messages[index]["content"]
        result = self._results(self.messages[index])[-1]
        number = max(
            n for n, b in enumerate(blocks) if type(b) is dict and b.get("toolResult") is result
        )
        is_plain = type(result.get("content")) is list
        return [*self.content_path(index), number, "toolResult", "content"] if is_plain else None

    def is_marker(self, block: object) -> bool:
        return type(block) is dict and type(block.get("cachePoint")) is dict

    def marker_in(self, block: Any) -> tuple[str, Json] | None:
        return ("cachePoint", block["cachePoint"]) if self.is_marker(block) else None

    def marker(self, is_breakpoint: bool, is_long: bool) -> Json:
        return {"cachePoint": {"type": "default"} | ({"ttl": "1h"} if is_long else {})}

    def marked(self, block: Json, marker: Json) -> list[Json]:
        return [block] if self.is_marker(block) else [block, marker]

    def takes_marker(self, block: object, marker: Json) -> bool:
        if type(block) is not dict or "reasoningContent" in block:
            return False
        return not self.is_text(block) or bool(block["text"].strip())
