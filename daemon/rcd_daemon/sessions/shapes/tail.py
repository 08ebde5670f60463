"""A changing tail on the last user message, which the host will not keep in its history.

The tail is set aside while the request is matched and updated, and put back behind the update
and the cache marker. All that precedes it is then a prefix of the next request.
"""

from .base import Body, Path, markers_of, unmarked


class Tail:
    def __init__(self, body: Body, opening: str | None) -> None:
        self._body = body
        self._text = ""
        self.size = 0
        self.whole = False  # the last message is nothing but tail, and stays where it is
        message = body.messages[-1]
        content = message.get("content")
        if not opening or message.get("role") != "user" or not content:
            return
        blocks = [body.block(content)] if isinstance(content, str) else content
        if not isinstance(blocks, list) or not body.is_text(last := blocks[-1]):
            return
        start = ("\n" + last["text"]).rfind("\n" + opening)
        if start < 0:
            return

        head = last["text"][: max(start - 1, 0)]
        markers = markers_of(message) | markers_of(last)
        kept = blocks[:-1] + ([unmarked(last) | {"text": head}] if head.strip() else [])
        index = len(body.messages) - 1
        path: Path = [body.messages_key, index]
        self.size = len(last["text"]) - start
        self.whole = not kept
        if self.whole:
            earlier = index > body.lead and "content" in body.messages[index - 1]
            if markers and earlier and body.mark([path[0], index - 1, "content"], markers):
                body.edit("set", path, unmarked(message) | {"content": [unmarked(last)]})
            return
        self._text = last["text"][start:]
        self._joined = bool(head.strip())
        body.edit(
            "set", path, unmarked(message) | {"content": head if content is not blocks else kept}
        )
        if markers:
            body.mark([*path, "content"], markers)

    def restore(self) -> None:
        if not self._text:
            return
        body = self._body
        index = len(body.messages) - 1
        if body.messages[index].get("role") != "user":
            index -= 1  # an update follows it, as a system message
        content = body.messages[index]["content"]
        if isinstance(content, str):
            body.append_text(index, self._text, "\n")
            return
        path: Path = [body.messages_key, index, "content"]
        if self._joined and body.is_text(last := content[-1]) and not markers_of(last):
            body.edit("set", [*path, len(content) - 1, "text"], f"{last['text']}\n{self._text}")
        else:
            body.edit("insert", [*path, len(content)], body.block(self._text))
