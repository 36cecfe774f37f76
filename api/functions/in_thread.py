"""Does a run in another thread, and shows its progress in the caller's."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from hemra.actors.messages import Progress
from hemra.api.authoring.discover import discover as discovering
from hemra.api.runner import run as runs
from hemra.common.text import count, money, terminal_text

_Result = TypeVar("_Result", runs.RunResult, discovering.Discovery)

_REDRAW_SECONDS = 0.25


class ProgressDisplay:
    """Collects updates from the run's thread, and prints them in the caller's thread so that a notebook shows them."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._notes: list[str] = []
        self._progress = Progress()
        self._line = ""
        self._waits: dict[str, str | None] = {}

    def notify(self, text: str) -> None:
        self._notes.append(text)

    def update(self, progress: Progress) -> None:
        self._progress = progress

    def set_wait(self, address: str, text: str | None) -> None:
        self._waits = self._waits | {address: text}

    def draw(self, *, is_last: bool = False) -> None:
        if self._quiet:
            return
        while self._notes:
            self._print(terminal_text(self._notes.pop(0)), ends_line=True)
        now = self._progress
        line = f"{now.done:,}/{now.total:,} done, {now.failed:,} failed, {now.skipped:,} skipped, "
        line += f"{count(now.calls, 'call')}, {money(now.cost, now.unpriced)}"
        line += "".join(f", {terminal_text(text)}" for text in self._waits.values() if text)
        if now.total and (is_last or line != self._line):
            self._print(line, ends_line=is_last)

    def _print(self, text: str, *, ends_line: bool) -> None:
        start = "\r" if self._line else ""
        print(start + text.ljust(len(self._line)), end="\n" if ends_line else "", file=sys.stderr, flush=True)
        self._line = "" if ends_line else text


def run_in_thread(work: Callable[[runs.RunCallbacks], _Result], display: ProgressDisplay) -> _Result:
    """Does the work in a new thread, because the caller's thread may already be running an event loop."""
    interrupt = threading.Event()
    with ThreadPoolExecutor(1, "hemra") as thread:  # Leaving this block waits until finished work is on disk.
        try:
            running = thread.submit(
                work, runs.RunCallbacks(display.notify, display.update, interrupt.is_set, waiting=display.set_wait)
            )
            while not wait([running], _REDRAW_SECONDS).done:
                display.draw()
        finally:
            interrupt.set()
    result = running.result()
    if result.stopped:
        display.notify(f"Stopped: {result.stopped}. Finished work is kept: repeat the call to continue.")
    display.draw(is_last=True)
    return result
