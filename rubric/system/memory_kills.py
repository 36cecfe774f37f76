"""Tells whether a command was killed because the whole machine ran out of memory, and not just its container."""

import re
from pathlib import Path
from typing import NamedTuple


class MemoryKills(NamedTuple):
    """The kernel's out-of-memory counters. Each is None where it cannot be read, as in a `local` sandbox."""

    kills: int | None
    own_limit_reached: int | None

    def machine_may_have_run_out(self, before: "MemoryKills") -> bool:
        """Returns whether the machine's lack of memory could explain a kill that happened after `before`."""
        return self.kills is None or (self.kills != before.kills and self.own_limit_reached == before.own_limit_reached)

    def container_ran_out(self, before: "MemoryKills") -> bool:
        """Returns whether the container's own limit killed a process after `before`."""
        return self.kills != before.kills and self.own_limit_reached != before.own_limit_reached


def count_memory_kills() -> MemoryKills:
    limits = _counter("/sys/fs/cgroup/memory.events", "oom ")
    if limits is None:
        limits = _limits_reached_in_version_1()
    return MemoryKills(_counter("/proc/vmstat", "oom_kill "), limits)


def _limits_reached_in_version_1() -> int | None:
    """Returns a count that grows when a container under cgroup version 1 runs out of memory."""

    def read(name: str, label: str = "") -> int:
        return _counter(f"/sys/fs/cgroup/memory/memory.{name}", label) or 0

    if not (limit := read("limit_in_bytes")):
        return None
    if failures := read("failcnt") + read("memsw.failcnt"):
        return failures
    # Some kernels, such as 6.18, count no failure at the limit of memory plus swap. But they do count the kills.
    return read("oom_control", "oom_kill ") if read("max_usage_in_bytes") >= limit else 0


def _counter(path: str, label: str) -> int | None:
    try:
        found = re.search(rf"^{label}(\d+)$", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None
