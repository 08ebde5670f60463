"""The parts of Agent Zero that run on rcd. Each steps aside alone if its sources have changed."""

from rcd_hosts.agent_zero.parts import (
    configs,
    model_calls,
    paths,
    projects,
    settings,
    skills,
    texts,
    tools,
    workdir,
)

PARTS = (
    *paths.PARTS,
    *configs.PARTS,
    *projects.PARTS,
    *settings.PARTS,
    *skills.PARTS,
    *texts.PARTS,
    *tools.PARTS,
    *workdir.PARTS,
    *model_calls.PARTS,
)
