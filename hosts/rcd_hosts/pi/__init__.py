"""The Pi coding agent. The adapter is the TypeScript in `extension/`; see docs/pi.md."""
