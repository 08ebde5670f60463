"""The blocking client's methods."""

from typing import Self

from rcd_client.blocking import BlockingCore, blocking
from rcd_client.calls import admin, files, memos, prompts, reports, sessions, templates, tokens
from rcd_client.facade import ClientBase
from rcd_client.session import session
from rcd_client.wrapping.entry import wrap
from rcd_client.wrapping.naming import ConversationBlock


class Client(ClientBase[BlockingCore]):
    """Calls rcd. Connects on first use, and is safe across threads and forks."""

    _core_class = BlockingCore

    def close(self) -> None:
        """Let go of the daemon and of all copies. A later call connects again."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Files
    render = blocking(templates.render)
    parse = blocking(templates.parse)
    get_settings = blocking(files.get_settings)
    get_presets = blocking(files.get_presets)
    secret_keys = blocking(files.secret_keys)
    list_skills = blocking(files.list_skills)
    skills_prompt = blocking(prompts.skills_prompt)
    tools_prompt = blocking(prompts.tools_prompt)
    mcp_prompt = blocking(prompts.mcp_prompt)
    system_prompt = blocking(prompts.system_prompt)
    memo = blocking(memos.memo)
    watch = blocking(memos.watch)

    # Tokens
    count_tokens = blocking(tokens.count_tokens)
    count_tokens_batch = blocking(tokens.count_tokens_batch)

    # Sessions
    freeze_system = blocking(sessions.freeze_system)
    list_sessions = blocking(sessions.list_sessions)
    session = session
    wrap = wrap
    conversation = ConversationBlock
    report = blocking(reports.report)

    # The daemon
    status = blocking(admin.status)
    clear = blocking(admin.clear)
