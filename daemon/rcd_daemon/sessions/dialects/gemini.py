"""Gemini's own API, as it is on the wire or as google-genai takes it, with a `config`."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ..engine.conversation import Carrier, Speaker
from .base import Dialect, Holder, Json, NotUnderstood, Path

_OWN_FIELD = "system_update"
_MODEL = re.compile(r"/models/([^/:?]+):")


class Gemini(Dialect):
    api = "gemini"
    messages_key = "contents"
    content_key = "parts"
    text_type = None
    joins_text = False
    settings = ("toolConfig", "tool_config")

    def __init__(self, original: Json, url: str, headers: Mapping[str, str] | None) -> None:
        super().__init__(original, url, headers)
        if self.at(self._field("cachedContent", "cached_content")):
            raise NotUnderstood("the provider holds this conversation's prompt")

    @classmethod
    def model_of(cls, body: Json, url: str) -> str:
        return found[1] if (found := _MODEL.search(url)) else super().model_of(body, url)

    def _field(self, *names: str) -> Path:
        paths: list[Path] = [[*outer, name] for outer in ([], ["config"]) for name in names]
        return next((path for path in paths if self.at(path)), paths[0])

    def holders(self) -> Iterator[Holder]:
        path = self._field("systemInstruction", "system_instruction")
        if type(given := self.at(path)) is dict:
            yield Holder([*path, "parts"], "system", path)
        elif given:
            yield Holder(path, "system", path, takes_blocks=False)

    def _answers(self, message: Json) -> list[tuple[int, str, Json]]:
        parts = message.get("parts")
        return [
            (n, key, part[key])
            for n, part in enumerate(parts if type(parts) is list else ())
            for key in ("functionResponse", "function_response")
            if type(part) is dict and type(part.get(key)) is dict
        ]

    def speaker(self, message: Json) -> Speaker:
        if message.get("role") == "model":
            return Speaker.MODEL
        return Speaker.TOOL if self._answers(message) else Speaker.USER

    def call_ids(self, message: Json) -> Sequence[object]:
        return [answer.get("id") for _, _, answer in self._answers(message)]

    def output_limit(self) -> object:
        return self.at(["generationConfig", "maxOutputTokens"])

    def tools_path(self) -> Path:
        path = self._field("tools")
        groups = self.at(path)
        is_one = type(groups) is list and len(groups) == 1 and type(groups[0]) is dict
        is_flat = is_one and list(groups[0]) == ["functionDeclarations"]
        return [*path, 0, "functionDeclarations"] if is_flat else path

    def tool_name(self, tool: Json) -> str:
        return str(tool.get("name") or next(iter(tool), ""))

    def is_function(self, tool: Json) -> bool:
        return "name" in tool

    def fits(self, position: int, carrier: Carrier) -> bool:
        is_listed = type(self.messages[self.lead + position - 1].get("parts")) is list
        return carrier in ("user", "result") and is_listed and super().fits(position, carrier)

    def result_path(self, index: int) -> Path | None:
        number, key, answer = self._answers(self.messages[index])[-1]
        response = answer.get("response")
        if type(response) is not dict or _OWN_FIELD in response:
            return None
        # Where one of these two is given, Gemini reads no other field.
        field = next((name for name in ("output", "error") if name in response), _OWN_FIELD)
        is_text = type(response.get(field, "")) is str
        return [*self.content_path(index), number, key, "response", field] if is_text else None

    def takes_marker(self, block: object, marker: Json) -> bool:
        return False
