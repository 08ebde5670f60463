"""A host whose requests go to two simulated providers, through rcd and bare.

A plain input token costs one dollar, so a report can be held against the providers' own bills.
"""

from rcd_daemon.sessions.service import Sessions
from tests.benchmarks.scenarios import RULES, prose
from tests.daemon.sessions.direct import Direct
from tests.support.endpoints import ENDPOINTS, Habits, Said, spell
from tests.support.judge import Relay


def in_tokens(read=0.1):
    return {"input": 1e6, "output": 0, "read": read * 1e6, "write": 1.25e6}


def history(turn, seed=""):
    said = [
        Said(role, prose((seed, role, number), lines))
        for number in range(turn + 1)
        for role, lines in (("user", 3), ("assistant", 12))
    ]
    return said[:-1]


class Shop(Relay):
    def __init__(self, folder, endpoint, config=None, **options):
        self.endpoint = ENDPOINTS[endpoint]
        tables = {"prices": [in_tokens(self.endpoint.provider().read_price)]} | (config or {})
        self.client = Direct(lambda clock, config: Sessions(str(folder), config, clock))
        self.client.restart(tables)
        super().__init__([self.client], **options)

    def body(self, turn, prompt=RULES, seed="", **habits):
        said = history(turn, seed) if isinstance(turn, int) else turn
        return spell(self.endpoint, prompt, said, habits=Habits(**habits))

    def send(self, turn, prompt=RULES, session="", **habits):
        body = self.body(turn, prompt, session, **habits)
        self.request, _ = self.relay(self.endpoint, body, session, headers={})
        return body

    def renew(self):
        """What keep-warm does: sends the latest request again, and records it as such."""
        provider, _ = self.providers(self.endpoint)
        usage = provider.usage(self.endpoint.api, self.request.body, url=self.endpoint.url)
        self.chat().record_usage(self.request, usage, keep_warm=True)

    def chat(self, session=""):
        return self.client.session(f"{self.name}-{session}", **self.options)

    def report(self, since="all", by="agent", **more):
        return self.client.report(since, by, **more)

    @property
    def total(self):
        return self.report()["total"]
