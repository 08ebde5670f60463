"""Real Pi, when a session ends in the middle of the extension's work.

Pi's context then throws at any use, and `Pi.quit` fails on an error from an extension. Pi waits for
a run to end, so a run's events never meet that.
"""

from tests.hosts.pi.driver import OTHER, RESPONSES
from tests.support.daemon import wait_until


def replace_session(pi):
    pi.post("new_session")
    wait_until(lambda: any(event.get("command") == "new_session" for event in pi.events))


def test_a_warm_up_that_outlives_its_session(make_home):
    home = make_home(RESPONSES, model={"promptCache": {"short": 11}})
    home.configure(cacheWarming="idle")
    pi = home.start(extensions=[OTHER, home.extension])
    home.steer(warm=True)
    pi.ask()
    home.steer(warm=True, hold="before_provider_request")
    wait_until(pi.notices)
    replace_session(pi)
    pi.quit()
    assert pi.notices() == ["holding"]


def test_a_start_that_outlives_its_session(make_home):
    home = make_home()
    pi = home.start(extensions=[OTHER, home.extension])
    pi.send("get_state")
    home.steer(hold="session_start")
    pi.post("new_session")
    wait_until(pi.notices)
    home.steer()
    replace_session(pi)
    pi.quit()
    assert pi.notices() == ["holding"]


def test_a_command_that_outlives_its_session(make_home, daemon):
    pi = make_home().start()
    pi.ask()
    with daemon.paused():
        pi.post("prompt", message="/cache-guardian")
        pi.send("get_state")
        replace_session(pi)
        pi.quit()
    # On a busy machine the call may time out first.
    assert [notice for notice in pi.notices() if "did not answer" not in notice] == []
