"""A small, complete agent: `python examples/agent.py SESSION`, then a question a line.

It needs `pip install openai` and OPENAI_API_KEY; OPENAI_BASE_URL names another server. Edit the
prompts or add a skill while it runs, and the next request has the change. Once the conversation is
long enough for that to pay, an addition between two questions keeps the cached prefix.
"""

import json
import sys
from pathlib import Path

from openai import OpenAI

from rcd_client import Client, Layer

HOME = Path(__file__).resolve().parent
PROMPTS, SKILLS = [HOME / "prompts"], [HOME / "skills"]
PARAMETERS = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOLS = [{"type": "function", "function": {"name": "read_skill", "parameters": PARAMETERS}}]

rcd = Client()


def system_prompt():
    return rcd.system_prompt(
        [
            Layer.template("main.md", PROMPTS, rcd.get_settings(HOME)),
            Layer.tools(PROMPTS, "tool.*.md", allow=["read_skill"], heading="## Tools"),
            Layer.secret_keys([HOME / "secrets.env"], heading="## Secrets that are set"),
            Layer.skills(SKILLS, heading="## Skills"),
            Layer.template("project.md", PROMPTS, {"project": Path.cwd().name}),
        ]
    )


def read_skill(name):
    paths = {skill.name: skill.path for skill in rcd.list_skills(SKILLS).skills}
    return Path(paths[name]).read_text() if name in paths else "There is no such skill."


def answer(llm, history):
    while True:
        reply = (
            llm.chat.completions.create(
                model=rcd.get_settings(HOME)["model"],
                messages=[{"role": "system", "content": system_prompt().text}, *history],
                tools=TOOLS,
            )
            .choices[0]
            .message
        )
        history.append(reply.model_dump(exclude_none=True))
        if not reply.tool_calls:
            return reply.content
        for call in reply.tool_calls:
            result = read_skill(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


session = sys.argv[1] if sys.argv[1:] else "example"
# Whoever types the questions owns this agent, so a new instruction may travel as user text.
with rcd.session(session, trust_user=True, warn_below=None) as chat:
    llm, history = chat.wrap(OpenAI()), []
    for question in sys.stdin:
        history.append({"role": "user", "content": question.strip()})
        print(answer(llm, history), flush=True)
