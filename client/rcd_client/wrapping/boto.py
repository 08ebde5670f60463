"""`wrap()` for boto3's `bedrock-runtime` client. rcd steps in before a request is signed."""

from typing import Any

from rcd_client.calls.sessions import SessionRef
from rcd_client.wrapping.exchange import Carrier, HeaderChanges, tapped
from rcd_client.wrapping.runners import BlockingRunner, run_now


class _BotoReply:
    def __init__(self, http: Any, parsed: Any) -> None:
        self.http, self.parsed = http, parsed
        self.status: int = http.status_code
        self.content_type: str = http.headers.get("content-type", "")

    async def read(self) -> bytes:
        return bytes(self.http.content)


def wrap_boto(sdk: Any, chat: SessionRef) -> Any:
    """Not by botocore's events: they belong to the original too, and cannot resend a new body."""
    original = vars(sdk).get("without_rcd", sdk)
    carrier = Carrier(chat, BlockingRunner(chat.core))

    def make_request(operation: Any, request: dict[str, Any], context: Any) -> tuple[Any, Any]:
        given = {name.lower(): value for name, value in request["headers"].items()}
        if not (exchange := carrier.exchange(request["method"], request["url"], given)):
            return original._make_request(operation, request, context)  # type: ignore[no-any-return]

        async def send(content: bytes | None, changes: HeaderChanges) -> _BotoReply:
            headers = {k: v for k, v in request["headers"].items() if k.lower() not in changes}
            headers |= {name: value for name, value in changes.items() if value is not None}
            changed = request | {"body": content or request["body"], "headers": headers}
            return _BotoReply(*original._make_request(operation, changed, context))

        reply = run_now(exchange.perform(request["body"], send))
        if (tap := exchange.tap) and operation.has_event_stream_output:
            raw = reply.http.raw

            def stream(*args: Any, **kwargs: Any) -> Any:
                del raw.stream
                return tapped(exchange, tap, raw.stream(*args, **kwargs))

            raw.stream = stream
        elif tap:
            list(tapped(exchange, tap, [reply.http.content]))
        return reply.http, reply.parsed

    wrapped = object.__new__(type(original))
    vars(wrapped).update(
        vars(original), without_rcd=original, _make_request=make_request, close=carrier.stop_warming
    )
    return wrapped
