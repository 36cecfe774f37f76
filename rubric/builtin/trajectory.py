"""Criteria on the agent's trajectory."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...formats.atif import Trajectory
from ...formats.jsonfile import Unreadable
from ...formats.places import PLACES
from ..exhibits import read_trajectory

Result = dict[str, Any]

_USUAL = PLACES["trajectory"]


def trajectory_tool_used(workspace: Path, tool_name: str, min_count: int = 1, path: str = _USUAL) -> Result:
    """The agent made {min_count} or more calls to {tool_name}"""
    return _check(workspace, path, lambda trajectory: _calls(trajectory, tool_name) >= min_count)


def trajectory_tool_not_used(workspace: Path, tool_name: str, path: str = _USUAL) -> Result:
    """The agent never called {tool_name}"""
    return _check(workspace, path, lambda trajectory: _calls(trajectory, tool_name) == 0)


def trajectory_turn_count(workspace: Path, max_turns: int, path: str = _USUAL) -> Result:
    """The agent took at most {max_turns} turns; twice as many score 0"""

    def score(trajectory: Trajectory) -> float:
        excess = sum(step.source == "agent" for step in trajectory.steps) - max_turns
        if excess <= 0:
            return 1.0
        return 1 - excess / max_turns if excess < max_turns else 0.0

    return _check(workspace, path, score)


def _check(workspace: Path, path: str, score: Callable[[Trajectory], float]) -> Result:
    """Agents such as Harbor's oracle write no trajectory. A HEMRA judge skips their trials before this."""
    # rewardkit starts a relative path in the current folder, which in a sandbox is the workspace.
    file = os.path.abspath(path) if os.path.lexists(path) else workspace / path
    try:
        return {"score": score(read_trajectory(str(file)))}
    except Unreadable as error:
        return {"score": False, "reasoning": f"the trajectory {file} {error}"}


def _calls(trajectory: Trajectory, tool: str) -> int:
    own = sum(call.function_name == tool for step in trajectory.steps for call in step.tool_calls or ())
    return own + sum(_calls(child, tool) for child in trajectory.subagent_trajectories or ())


ALL = (trajectory_tool_used, trajectory_tool_not_used, trajectory_turn_count)
