"""Runs blocking jobs side by side."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(function: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def map_at_once(function: Callable[[T], R], items: Iterable[T], limit: int) -> list[R]:
    """Jobs start in order, and 0 is no limit. Unlike with an executor, Ctrl-C does not wait for them."""
    jobs = deque(enumerate(items))
    if limit == 1 or len(jobs) <= 1:
        return [function(item) for _, item in jobs]
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                index, item = jobs.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                errors.append(error)

    workers = [in_background(work) for _ in range(min(limit or len(jobs), len(jobs)))]
    for worker in workers:
        worker.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(results))]
