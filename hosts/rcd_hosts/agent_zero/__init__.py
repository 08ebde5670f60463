"""Agent Zero. The adapter starts in `lifecycle`; see docs/agent-zero.md."""
