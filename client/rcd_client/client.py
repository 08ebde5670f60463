"""The blocking client's methods."""

from rcd_client.blocking import BlockingCore, blocking, unwrapped
from rcd_client.calls import admin, files, memos, prompts, reports, sessions, templates, tokens
from rcd_client.session import session
from rcd_client.wrapping.entry import wrap
from rcd_client.wrapping.naming import ConversationBlock


class Client(BlockingCore):
    """Calls rcd. Connects on first use, and is safe across threads and forks."""

    # Files
    render = unwrapped(templates.render)
    parse = unwrapped(templates.parse)
    get_settings = unwrapped(files.get_settings)
    get_presets = unwrapped(files.get_presets)
    secret_keys = unwrapped(files.secret_keys)
    list_skills = unwrapped(files.list_skills)
    skills_prompt = unwrapped(prompts.skills_prompt)
    tools_prompt = unwrapped(prompts.tools_prompt)
    mcp_prompt = unwrapped(prompts.mcp_prompt)
    system_prompt = unwrapped(prompts.system_prompt)
    memo = unwrapped(memos.memo)
    watch = unwrapped(memos.watch)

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
