"""The real client and the real sessions, with the wire's encoding but without its socket."""

from rcd_client import Client
from rcd_daemon.config import Config, parse
from rcd_protocol import messages, methods


class Direct(Client):
    def __init__(self, make):
        super().__init__(autostart=False)
        self._core._request = self._request
        self.now = 1_800_000_000.0
        self._make = make
        self.sessions = make(self._clock, Config())

    def _clock(self):
        return self.now

    def restart(self, config=None):
        """Drops all that was in memory."""
        self.sessions.close()
        self.sessions = self._make(self._clock, parse(config or {}))

    def _request(self, request, deadline):
        args = methods.find(request.method).check(messages.unpack(messages.pack(request.args)))
        return messages.unpack(messages.pack(getattr(self.sessions, request.method)(**args)))
