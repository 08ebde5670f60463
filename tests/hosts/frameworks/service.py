"""A service with three users and one model client. It runs in the framework's own Python.

    service.py SETUP FRAMEWORK VARIANT

SETUP is the manual's code. Each framework gives `turn(prompt, history, text, stream)`, which runs
one tool loop and returns the answer and the new history.
"""

import asyncio
import json
import os
import sys
from contextlib import nullcontext
from datetime import datetime, timedelta

URL = os.environ["PROVIDER_URL"]
RULES = "\n".join(f"- Rule {n}: be fair to customer group {n}." for n in range(150))
manual = {}


def look_up(order: str) -> str:
    """Finds an order."""
    return f"{order} has shipped"


def agents(variant):
    from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

    set_tracing_disabled(True)
    set_default_openai_api("responses" if variant == "responses" else "chat_completions")

    async def turn(prompt, history, text, stream):
        agent = Agent("shop", instructions=prompt, model="gpt-5.5", tools=[function_tool(look_up)])
        items = [*history, {"role": "user", "content": text}]
        if stream:
            result = Runner.run_streamed(agent, items)
            assert [event async for event in result.stream_events()]
        else:
            result = await Runner.run(agent, items)
        return result.final_output, result.to_input_list()

    return turn


def pydantic_ai(variant):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

    if variant == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(anthropic_client=manual["rcd"].wrap(AsyncAnthropic()))
        model = AnthropicModel("claude-sonnet-4-5", provider=provider)
    elif variant == "gemini":
        from google import genai
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        provider = GoogleProvider(client=manual["rcd"].wrap(genai.Client()))
        model = GoogleModel("gemini-2.5-pro", provider=provider)
    else:
        kind = OpenAIResponsesModel if variant == "responses" else OpenAIChatModel
        model = kind("gpt-5.5", provider=manual["provider"])

    async def turn(prompt, history, text, stream):
        agent = Agent(model, instructions=prompt, tools=[look_up])
        if stream:
            async with agent.run_stream(text, message_history=history) as result:
                return await result.get_output(), result.all_messages()
        result = await agent.run(text, message_history=history)
        return result.output, result.all_messages()

    return turn


def langchain(variant):
    from langchain.agents import create_agent

    model = manual["model"]
    if variant == "responses":
        model = manual["ChatOpenAI"](model="gpt-5.5", use_responses_api=True)
    elif variant == "anthropic":
        from langchain_anthropic import ChatAnthropic

        model = ChatAnthropic(model="claude-sonnet-4-5")
    elif variant == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        model = ChatGoogleGenerativeAI(model="gemini-2.5-pro", base_url=URL)
    if variant != "chat":
        model = manual["wrap_model"](manual["rcd"], model)

    async def turn(prompt, history, text, stream):
        agent = create_agent(model, [look_up], system_prompt=prompt)
        state = {"messages": [*history, {"role": "user", "content": text}]}
        if stream:
            events = agent.astream(state, stream_mode=["messages", "values"])
            *_, state = [value async for mode, value in events if mode == "values"]
        else:
            state = await asyncio.to_thread(agent.invoke, state)
        return str(state["messages"][-1].text), state["messages"]

    return turn


def litellm(model):
    import litellm

    own_path = {"anthropic": "", "gemini": "/v1beta"}.get(model.partition("/")[0], "/v1")
    order = {"type": "object", "properties": {"order": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": order}}]
    options = {"api_base": URL + own_path, "api_key": "made-up"}
    router = litellm.Router([{"model_name": "m", "litellm_params": {"model": model, **options}}])

    async def complete(messages, stream):
        """All four of blocking or async, and whole or streamed, come up in each conversation."""
        request = {"messages": messages, "tools": tools, "stream": stream}
        if messages[-1]["role"] == "user":
            reply = await router.acompletion("m", **request)
            chunks = stream and [chunk async for chunk in reply]
        else:
            reply = await asyncio.to_thread(litellm.completion, model, **request, **options)
            chunks = stream and await asyncio.to_thread(list, reply)
        return (litellm.stream_chunk_builder(chunks) if stream else reply).choices[0].message

    async def turn(prompt, history, text, stream):
        history = [*history, {"role": "user", "content": text}]
        while True:
            message = await complete([{"role": "system", "content": prompt}, *history], stream)
            history.append(
                message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True)
            )
            if not message.tool_calls:
                return message.content, history
            for call in message.tool_calls:
                found = look_up(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": found})

    return turn


async def converse(turn, user, named):
    history, answers = [], []
    for n in range(3):
        clock = f"{datetime.now() + timedelta(minutes=n):%Y-%m-%d %H:%M:%S}"
        prompt = f"You serve a shop.\nIt is now {clock}.\nThe customer is zq{user}.\n{RULES}"
        with manual["rcd"].conversation(user) if named else nullcontext():
            answer, history = await turn(prompt, history, f"Where is order-{user}-{n}?", n == 1)
        answers.append({"prompt": prompt, "answer": answer})
    return user, answers


async def main(setup, framework, variant):
    exec(setup, manual)
    turn = globals()[framework](variant)
    users = {"ann": True, "bob": False, "cat": False}
    print(
        json.dumps(dict(await asyncio.gather(*(converse(turn, *user) for user in users.items()))))
    )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
