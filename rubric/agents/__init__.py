"""Agent judges: the real CLIs, run on the workspace."""
