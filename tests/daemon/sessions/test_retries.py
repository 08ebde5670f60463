"""After a refusal, the host's own request goes once, and only its success teaches anything."""

import json

import pytest

from tests.daemon.sessions.agent import OPENAI, PROMPT, Agent
from tests.support.daemon import Daemon
from tests.support.provider import Model
from tests.support.provider_rules import Refusal


class Picky(Model):
    """Refuses any request with these words in it, and does not say why."""

    def __init__(self, words, status=400, message="Bad request"):
        super().__init__()
        self.words, self.error, self.refused = words, Refusal(message, status), 0

    def usage(self, api, body, headers):
        if self.words in json.dumps(body):
            self.refused += 1
            raise self.error
        return super().usage(api, body, headers)


def tick(agent, minute):
    agent.prompt = f"Current time: 09:{minute:02}\n{PROMPT}"
    return agent.say().send()


@pytest.mark.parametrize("status", [400, 422])
def test_what_was_new_in_a_refused_request_is_given_up_and_no_more(direct, status):
    agent = Agent(direct, endpoint=OPENAI, model=Picky('"system", "content": "<system-up', status))
    tick(agent, 0)
    assert tick(agent, 1) == agent.body
    assert "prompt_cache_key" in tick(agent, 2) and agent.channels == ["user"]
    other = Agent(direct, endpoint=OPENAI, model=agent.model)
    tick(other, 0), tick(other, 1)
    assert other.channels == ["user"] and agent.model.refused == 1


def test_a_success_without_usage_teaches_too(direct):
    agent = Agent(direct, endpoint=OPENAI)
    refused = agent.chat.prepare_request(agent.body, agent.api, OPENAI)
    assert agent.chat.record_error(refused, 400, "No.")
    assert agent.chat.prepare_request(agent.body, agent.api, OPENAI).body == agent.body
    agent.say().send()
    assert "prompt_cache_key" not in agent.say().send()


def test_the_hosts_own_fault_teaches_nothing_and_costs_no_pin(direct):
    agent = Agent(direct, endpoint=OPENAI)
    tick(agent, 0), tick(agent, 1)
    with pytest.raises(Refusal, match="temperature"):
        agent.send(agent.say().body | {"temperature": 3})
    assert agent.model.requests[-1] == agent.body | {"temperature": 3}
    assert "prompt_cache_key" in agent.send() and agent.extended() and agent.channels == ["system"]


def test_a_request_that_was_too_long_teaches_nothing_of_the_endpoint(direct):
    agent = Agent(
        direct, endpoint=OPENAI, model=Picky("<system-up", message="context_length_exceeded")
    )
    tick(agent, 0)
    assert tick(agent, 1) == agent.body
    agent.model.words = "nothing that is sent"
    tick(agent, 2)
    assert agent.channels == ["system"]


@pytest.mark.parametrize("status", [401, 429, 500])
def test_another_error_is_not_worth_a_retry(direct, status):
    agent = Agent(direct, endpoint=OPENAI)
    assert not agent.chat.record_error(
        agent.chat.prepare_request(agent.body, agent.api, OPENAI), status, "No."
    )


@pytest.mark.parametrize(
    "error",
    [
        {
            "message": "Invalid value: '24hr'. Supported values are: '24h'.",
            "param": "prompt_cache_retention",
        },
        {"message": "Unsupported value: 'prompt_cache_retention' does not support '24hr'."},
        "prompt_cache_retention must be in_memory or 24h.",
    ],
    ids=str,
)
def test_one_wrong_value_drops_nobody_elses_field(direct, error):
    wrong, right = (
        Agent(direct, endpoint=OPENAI, model=Picky("24hr", message=json.dumps(error))) for _ in "12"
    )
    with pytest.raises(Refusal):
        wrong.send(wrong.body | {"prompt_cache_retention": "24hr"})
    assert (
        right.send(right.body | {"prompt_cache_retention": "24h"})["prompt_cache_retention"]
        == "24h"
    )


@pytest.mark.parametrize(
    "config",
    [
        "[cache]\nmax_megabyte = 1",
        "[sessions]\nkeep_days = 0",
        '[[endpoints]]\nurl = "x"\nttl = "1h"',
    ],
)
def test_every_table_of_the_config_is_checked_at_the_start(config):
    with Daemon(config) as daemon:
        started = daemon.cli("start")
        assert started.returncode == 1 and "config.toml: [" in started.stderr


SYSTEM, HELLO = {"role": "system", "content": PROMPT}, {"role": "user", "content": "Hello"}


@pytest.mark.parametrize("named", ["chat", None])
@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai-responses", {"instructions": PROMPT, "previous_response_id": "r", "input": "Hi"}),
        ("openai-responses", {"conversation": "conv_1", "input": "Hi"}),
        ("openai-chat", {"messages": [SYSTEM]}),
        ("openai-chat", {"messages": [SYSTEM, HELLO], "max_tokens": 1}),
        ("openai-chat", {"messages": [SYSTEM, HELLO], "max_tokens": 0}),
    ],
)
def test_any_refused_request_goes_as_written_the_second_time(direct, named, api, body):
    chat, body = direct.session(named), body | {"model": "gpt-5.2"}
    chat.prepare_request(body, api, OPENAI)
    refused = chat.prepare_request(body, api, OPENAI)
    assert refused.body != body and chat.record_error(refused, 400, "No.")
    second = chat.prepare_request(body, api, OPENAI)
    assert second.body == body and not chat.record_error(second, 400, "No.")
