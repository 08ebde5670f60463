"""The asyncio client's methods."""

from typing import Self

from rcd_client.awaiting import AwaitingCore, awaited
from rcd_client.calls import admin, files, memos, prompts, reports, sessions, templates, tokens
from rcd_client.facade import ClientBase
from rcd_client.session_async import session
from rcd_client.wrapping.entry import wrap
from rcd_client.wrapping.naming import ConversationBlock


class AsyncClient(ClientBase[AwaitingCore]):
    """Has the methods of `Client`, awaited. One instance may serve several event loops."""

    _core_class = AwaitingCore

    async def close(self) -> None:
        """Let go of the daemon and of all copies. A later call connects again."""
        await self._core.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # Files
    render = awaited(templates.render)
    parse = awaited(templates.parse)
    get_settings = awaited(files.get_settings)
    get_presets = awaited(files.get_presets)
    secret_keys = awaited(files.secret_keys)
    list_skills = awaited(files.list_skills)
    skills_prompt = awaited(prompts.skills_prompt)
    tools_prompt = awaited(prompts.tools_prompt)
    mcp_prompt = awaited(prompts.mcp_prompt)
    system_prompt = awaited(prompts.system_prompt)
    memo = awaited(memos.memo)
    watch = awaited(memos.watch)

    # Tokens
    count_tokens = awaited(tokens.count_tokens)
    count_tokens_batch = awaited(tokens.count_tokens_batch)

    # Sessions
    freeze_system = awaited(sessions.freeze_system)
    list_sessions = awaited(sessions.list_sessions)
    session = session
    wrap = wrap
    conversation = ConversationBlock
    report = awaited(reports.report)

    # The daemon
    status = awaited(admin.status)
    clear = awaited(admin.clear)
