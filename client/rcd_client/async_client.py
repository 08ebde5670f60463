"""The asyncio client's methods."""

from rcd_client.awaiting import AwaitingCore, awaited
from rcd_client.calls import admin, files, memos, prompts, reports, sessions, templates, tokens
from rcd_client.session_async import session
from rcd_client.wrapping.entry import wrap
from rcd_client.wrapping.naming import ConversationBlock


class AsyncClient(AwaitingCore):
    """Has the methods of `Client`, awaited. One instance may serve several event loops."""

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
