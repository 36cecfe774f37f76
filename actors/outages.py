"""Which of a daemon's judges cannot work, and when each is tried again. No I/O."""

from dataclasses import dataclass

from .roster import Tell

_LONGEST_PAUSE_SECONDS = 60


def pause_seconds(pauses: int) -> int:
    return int(min(2 ** min(pauses - 1, 10), _LONGEST_PAUSE_SECONDS))


@dataclass
class _Outage:
    why: str
    pauses: int
    until: float


class Outages:
    """A judge is held for a while, and then tried on a few trials. Its outage ends with its next score."""

    def __init__(self, tell: Tell) -> None:
        self.held: set[str] = set()
        self._of: dict[str, _Outage] = {}
        self._tell = tell

    def __contains__(self, judge: str) -> bool:
        return judge in self._of

    @property
    def on_trial(self) -> list[str]:
        return [judge for judge in self._of if judge not in self.held]

    @property
    def reasons(self) -> dict[str, str]:
        return {judge: f"judge {judge}: {outage.why}" for judge, outage in self._of.items()}

    def hold(self, judge: str, why: str, now: float) -> None:
        if judge not in self.held:
            pauses = self._of[judge].pauses + 1 if judge in self._of else 1
            self._of[judge] = _Outage(why, pauses, now + pause_seconds(pauses))
            self.held.add(judge)
            self._tell("paused", judge=judge, why=why, seconds=pause_seconds(pauses))

    def lift_due(self, now: float) -> list[str]:
        due = [judge for judge in self.held if self._of[judge].until <= now]
        self.held.difference_update(due)
        return due

    def end(self, judge: str) -> None:
        self.held.discard(judge)
        if self._of.pop(judge, None):
            self._tell("resumed", judge=judge)
