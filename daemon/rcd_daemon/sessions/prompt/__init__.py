"""System prompts as text: their sections, the rewrites at pinning, and updates."""
