"""Daemons and their server are killed at random moments, and no request is ever wrong."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from rcd_client import StorageError, Unavailable
from tests.daemon.sessions.agent import PROMPT
from tests.daemon.sessions.stories import Story, trusted_instructions
from tests.stress.variants import assert_no_error_logged
from tests.support import reader
from tests.support.daemon import wait_until
from tests.support.endpoints import ENDPOINTS
from tests.support.judge import Judge
from tests.support.valkey import Server, fleet

_MISHAPS = ["daemon", "failover", "daemon", "rollback", "daemon", "emptied"]


class Persistent:
    """A client, or a session, that tries a random daemon until one has answered."""

    def __init__(self, targets, counts):
        self._targets, self._counts = targets, counts

    def session(self, *args, **options):
        return Persistent([each.session(*args, **options) for each in self._targets], self._counts)

    def __getattr__(self, method):
        def call(*args, **options):
            while True:
                with suppress(Unavailable, StorageError):
                    return getattr(random.choice(self._targets), method)(*args, **options)
                self._counts["failed calls"] += 1
                time.sleep(0.02)

        return call


def converse(rcd, done, counts, label):
    """Two people of one host at a time. The judge holds each request to the rules."""
    endpoints = itertools.cycle(ENDPOINTS.values())
    for n in itertools.count():
        judge = Judge([rcd], trust_user=True, instructions=trusted_instructions)
        stories = [Story(f"{label} {n} {person}", host=n) for person in "ab"]
        endpoint, session = next(endpoints), ["", None][n % 2]
        for turn, story in itertools.product(range(10), stories):
            if done.wait(0.005):
                return
            exchange = (story.step if turn else story.send)(judge, endpoint, session=session)
            counts.update(requests=1, with_updates=bool(exchange.reading.updates))


def freeze(rcd, done, counts):
    """Hosts that keep every update that they are given, and often return to an earlier prompt."""
    chance, told = random.Random(0), [[] for _ in range(8)]
    while not done.wait(0.005):
        n, prompt = chance.randrange(len(told)), f"{PROMPT}\nMode {chance.randrange(3)}."
        frozen = rcd.freeze_system(f"frozen {n}", prompt)
        told[n] = [frozen.update] if frozen.changed else told[n]  # each replaces those before
        assert reader.apply(frozen.system, *told[n]) == prompt
        counts["frozen"] += 1


def test_kills_of_daemons_and_of_the_server_give_no_wrong_request(tmp_path_factory, long):
    kills, chance, done, counts = 200 if long else 6, random.Random(0), threading.Event(), Counter()
    with ExitStack() as stack:
        primary, replica = (stack.enter_context(Server()) for _ in range(2))
        replica.follow(primary)
        (address := primary.home / "primary").symlink_to(primary.socket)
        daemons = stack.enter_context(fleet(f"unix://{address}"))
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(done.set)

        def host(work, *args):
            rcd = Persistent([daemon.client() for daemon in daemons], counts)
            return pool.submit(work, rcd, done, counts, *args)

        def let_them_work():
            goals = {kind: counts[kind] + chance.randint(3, 12) for kind in ("requests", "frozen")}
            wait_until(lambda: counts >= Counter(goals) or any(each.done() for each in hosts))

        hosts = [host(converse, "one"), host(converse, "two"), host(freeze)]
        for mishap in itertools.islice(itertools.cycle(_MISHAPS), kills):
            let_them_work()
            if mishap == "daemon":
                chance.choice(daemons).restart()
            elif mishap == "failover":
                replica.promote()  # early, so that it lacks what follows
                let_them_work()
                primary.kill()
                address.unlink()
                address.symlink_to(replica.socket)
                primary, replica = replica, primary
                replica.start().follow(primary)
            else:
                primary.admin.save()
                let_them_work()
                if mishap == "emptied":
                    (primary.home / "dump.rdb").unlink()
                primary.restart()
                replica.follow(primary)
            counts[f"kills: {mishap}"] += 1
        let_them_work()
        done.set()
        for each in hosts:
            each.result()
        for daemon in daemons:
            assert_no_error_logged(daemon)
    print(f"\n{dict(counts)}")
    assert counts["with_updates"] and counts["failed calls"]
