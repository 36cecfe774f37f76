"""Finds out, by looking, which trials under some folders have finished. Network file systems send no events.

A folder is listed only when its time changes, and a trial is looked at only until it is final. What has been
quiet for a while takes turns, so that a look costs the same however much there is.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..formats.harbor import TrialResult
from ..formats.jobs import MAX_DEPTH, is_trial, subfolders
from ..formats.jsonfile import Unreadable
from ..formats.secrets import Redactor
from ..formats.trial_folder import TrialFolder

# Harbor writes result.json in place, and then scrubs the folder of secrets.
_SETTLE_SECONDS = 0.3
_ACTIVE_SECONDS = 600
# After this, a result.json that cannot be read is taken to stay so, and a failed trial not to be retried.
_PATIENCE_SECONDS = 120
# File times are coarse, so a second change may not show in a time that is this fresh.
_COARSE_SECONDS = 2
_LOOKS_AT_ONCE = 100


class Root(NamedTuple):
    path: str
    run: str | None
    """Without one, each job is a run named after its folder."""


class Sighting(NamedTuple):
    run: str
    job: str
    trial: str
    is_named: bool


@dataclass(eq=False)
class _Folder:
    path: str
    name: str
    run: str | None
    parent: "_Folder | None" = None
    depth: int = 0
    is_job: bool = False
    stamp: int | None = None
    changed_at: float = 0.0
    rest_until: float = 0.0
    children: set[str] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class _Trial:
    path: str
    job: _Folder
    stamp: tuple[int, int] | None = None
    changed_at: float = 0.0
    is_sent: bool = False


class WatchList:
    def __init__(self, roots: list[Root]) -> None:
        self._watched: dict[str, _Folder | _Trial] = {}
        self._active: deque[_Folder | _Trial] = deque()
        self._quiet: deque[_Folder | _Trial] = deque()
        for root in roots:
            self._watch(_Folder(os.path.realpath(root.path), os.path.basename(os.path.abspath(root.path)), root.run))

    def unfinished(self) -> list[Sighting]:
        return [_sighting(one) for one in self._watched.values() if isinstance(one, _Trial) and not one.is_sent]

    def look(self) -> list[Sighting]:
        """Blocks. The trials that have finished, or changed, since the last look."""
        now = time.time()
        due = [*self._active, *(self._quiet.popleft() for _ in range(min(len(self._quiet), _LOOKS_AT_ONCE)))]
        self._active.clear()
        finished = []
        while due:
            item = due.pop()
            if self._watched.get(item.path) is not item:
                continue
            if isinstance(item, _Trial):
                finished += self._look_at_trial(item, now)
            else:
                due += self._look_at_folder(item, now)
            if self._watched.get(item.path) is item:
                is_active = now - item.changed_at < _ACTIVE_SECONDS and not (isinstance(item, _Trial) and item.is_sent)
                (self._active if is_active else self._quiet).append(item)
        return finished[::-1]

    def _watch(self, item: _Folder | _Trial) -> None:
        self._watched[item.path] = item
        self._active.append(item)

    def _look_at_folder(self, folder: _Folder, now: float) -> list[_Folder | _Trial]:
        """What is new in it, to be looked at too."""
        try:
            status = os.stat(folder.path)
            if status.st_ctime_ns == folder.stamp or now < folder.rest_until:
                if folder.is_job and now - folder.changed_at > _ACTIVE_SECONDS:
                    folder.children = set()  # The store knows them, should the job ever wake.
                return []
            folder.changed_at = status.st_ctime if folder.stamp is None else now
            folder.stamp = status.st_ctime_ns if now - status.st_ctime > _COARSE_SECONDS else -1
            children = subfolders(folder.path)
        except OSError:
            if folder.parent:
                del self._watched[folder.path]
                folder.parent.children.discard(os.path.basename(folder.path))
            return []
        folder.rest_until = now + 10 * (time.time() - now)  # A huge job must not take the whole core.
        if folder.parent and not folder.is_job and is_trial(folder.path):
            folder.parent.is_job, folder.parent.stamp, folder.parent.children = True, None, set()
            del self._watched[folder.path]
            return []
        return list(self._new_children(folder, children, now))

    def _new_children(self, folder: _Folder, children: list[str], now: float) -> Iterator[_Folder | _Trial]:
        known, folder.children = folder.children, set(map(os.path.basename, children))
        new = [path for path in children if os.path.basename(path) not in known]
        if not folder.is_job and any(map(is_trial, new)):
            folder.is_job, new = True, children
        for path in new if folder.is_job or folder.depth < MAX_DEPTH else ():
            name = f"{folder.name}/{os.path.basename(path)}" if folder.depth else os.path.basename(path)
            child: _Folder | _Trial = _Trial(path, folder, changed_at=now)
            if not folder.is_job:
                child = _Folder(os.path.realpath(path), name, folder.run, folder, folder.depth + 1)
            self._watched[child.path] = child
            yield child

    def _look_at_trial(self, trial: _Trial, now: float) -> list[Sighting]:
        try:
            status = os.stat(f"{trial.path}/result.json")
        except OSError:
            if not os.path.isdir(trial.path):
                del self._watched[trial.path]
                trial.job.children.discard(os.path.basename(trial.path))
                trial.job.stamp = None
            trial.stamp, trial.is_sent = None, False
            return []
        if (stamp := (status.st_ctime_ns, status.st_size)) != trial.stamp:
            # The file's own time is another machine's, so it is trusted only when it is long past.
            is_old = trial.stamp is None and now - status.st_ctime > _PATIENCE_SECONDS
            trial.stamp, trial.changed_at, trial.is_sent = stamp, status.st_ctime if is_old else now, False
        waited = now - trial.changed_at
        if waited < _SETTLE_SECONDS or (trial.is_sent and waited < _PATIENCE_SECONDS):
            return []
        try:
            result = TrialFolder(trial.path, Redactor()).read_json("result.json", TrialResult)
        except Unreadable:
            is_final = False
            if waited < _PATIENCE_SECONDS:
                return []
        else:
            failed = result.exception_info or any(step.exception_info for step in result.step_results or ())
            is_final = not failed or waited >= _PATIENCE_SECONDS
        if is_final:
            del self._watched[trial.path]
        was_sent, trial.is_sent = trial.is_sent, True
        return [] if was_sent else [_sighting(trial)]


def _sighting(trial: _Trial) -> Sighting:
    return Sighting(trial.job.run or trial.job.name, trial.job.path, trial.path, trial.job.run is not None)
