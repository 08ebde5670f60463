"""rcd's main job on a scratch copy of the files beside this one. It needs no network."""

import os
import shutil
import sysconfig
import tempfile
import timeit
import uuid
from pathlib import Path

from rcd_client import Client

with tempfile.TemporaryDirectory() as scratch, Client() as rcd:
    home = Path(shutil.copytree(Path(__file__).parent, Path(scratch, "agent")))
    dirs, chat = [home / "prompts"], f"tour-{uuid.uuid4()}"

    settings = rcd.get_settings(home)
    prompt = rcd.render("main.md", dirs, settings)
    print(f"{prompt}({rcd.count_tokens(prompt)} tokens)")
    rcd.freeze_system(chat, prompt)

    seconds = timeit.timeit(lambda: rcd.render("main.md", dirs, settings), number=1000)
    print(f"\nA warm render takes {seconds * 1000:.1f} microseconds.")

    with (home / "prompts/rules.md").open("a") as rules:
        rules.write("- Do not modify files.\n")
    frozen = rcd.freeze_system(chat, rcd.render("main.md", dirs, settings))
    print("\nAfter an edit to rules.md, the pinned prompt stays as it was. The model is told:\n")
    print(frozen.update)
    rcd.session(chat).forget()

command = os.path.relpath(Path(sysconfig.get_path("scripts"), "rcd"))
print(f"\nThe daemon is still running. `{command} status` shows it, and `{command} stop` ends it.")
