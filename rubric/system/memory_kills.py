"""Tells whether a command was killed because the whole machine ran out of memory, and not just its container."""

import re
from pathlib import Path
from typing import NamedTuple


class MemoryKills(NamedTuple):
    """The kernel's out-of-memory counters. Each is None where it cannot be read, as in a `local` sandbox."""

    kills: int | None
    own_limit_reached: int | None
    is_ambiguous: bool = False
    """Whether `own_limit_reached` will also count later kills that the machine causes."""

    def machine_may_have_run_out(self, before: "MemoryKills") -> bool:
        """Returns whether the machine's lack of memory could explain a kill that happened after `before`."""
        is_own_limit = self.own_limit_reached != before.own_limit_reached and not before.is_ambiguous
        return self.kills is None or (self.kills != before.kills and not is_own_limit)

    def container_ran_out(self, before: "MemoryKills") -> bool:
        """Returns whether the container's own limit killed a process after `before`."""
        return self.kills != before.kills and self.own_limit_reached != before.own_limit_reached


def count_memory_kills() -> MemoryKills:
    kills = _counter("/proc/vmstat", "oom_kill ")
    limits = _counter("/sys/fs/cgroup/memory.events", "oom ")
    if limits is not None or not (most := _version_1_counter("limit_in_bytes")):
        return MemoryKills(kills, limits)
    failures = _version_1_counter("failcnt") + _version_1_counter("memsw.failcnt")
    if failures or _version_1_counter("max_usage_in_bytes") < most:
        return MemoryKills(kills, failures)
    # Some kernels, such as 6.18, count no failure at the limit. They count the container's kills, of any cause.
    return MemoryKills(kills, _version_1_counter("oom_control", "oom_kill "), is_ambiguous=True)


def _version_1_counter(name: str, label: str = "") -> int:
    """Reads a memory counter of cgroup version 1. It is 0 where there is none."""
    return _counter(f"/sys/fs/cgroup/memory/memory.{name}", label) or 0


def _counter(path: str, label: str) -> int | None:
    try:
        found = re.search(rf"^{label}(\d+)$", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None
