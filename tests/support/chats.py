"""A short conversation with a clock in its prompt, in each API."""

import uuid

RULES = "You are a careful coding agent.\n\n## Rules\n" + "\n".join(
    f"- Rule {n}: keep module number {n} tidy, tested and documented." for n in range(300)
)
CLAUDE = "claude-sonnet-4-6"
BEDROCK_CLAUDE = f"us.anthropic.{CLAUDE}"
PATHS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/gemini-3-pro:generateContent",
    "bedrock-converse": f"/model/{BEDROCK_CLAUDE}/converse",
}


def unique():
    return f"test-{uuid.uuid4().hex}"


def chat_body(api, turn=0, topic="the project", **fields):
    """The request of a turn, counted from 0. Conversations differ in their `topic`."""
    prompt = f"Current time: 2027-01-02 09:{turn:02}\n\n{RULES}"
    said = [("user", f"Please tidy {topic}, and tell me about each thing that you change. " * 5)]
    for step in range(turn):
        said += [("assistant", f"Step {step} of {topic} is done. " * 20), ("user", "Go on.")]
    messages = [{"role": role, "content": text} for role, text in said]
    if api == "openai-chat":
        body = {"model": "local", "messages": [{"role": "system", "content": prompt}, *messages]}
    elif api == "openai-responses":
        body = {"model": "local", "instructions": prompt, "input": messages}
    elif api == "anthropic":
        body = {"model": CLAUDE, "max_tokens": 50, "system": prompt, "messages": messages}
    elif api == "gemini":
        roles = {"user": "user", "assistant": "model"}
        contents = [{"role": roles[role], "parts": [{"text": text}]} for role, text in said]
        body = {"systemInstruction": {"parts": [{"text": prompt}]}, "contents": contents}
    else:
        messages = [{"role": role, "content": [{"text": text}]} for role, text in said]
        body = {"system": [{"text": prompt}], "messages": messages}
    return body | fields


def counted(rcd, session):
    """Each turn's tokens, as the test provider lists them."""
    turns = rcd.session(session).stats()["per_turn"]
    return [(turn["cache_read"], turn["cache_write"], turn["uncached"]) for turn in turns]
