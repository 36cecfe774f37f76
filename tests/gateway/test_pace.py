"""A run finds a provider's limit by itself."""

import threading
import time

import pytest

from support.provider import by_evidence, error

RETRY_AFTER = 0.2


@pytest.mark.slow
def test_two_hundred_trials_are_judged_by_a_provider_that_takes_four_calls_at_once(project, provider):
    places = threading.BoundedSemaphore(4)
    turned_away, waits = {}, []

    def four_at_once(request):
        if request.text in turned_away:
            waits.append(time.monotonic() - turned_away[request.text])
        if not places.acquire(blocking=False):
            turned_away[request.text] = time.monotonic()
            return error(429, retry_after=RETRY_AFTER)
        time.sleep(0.05)
        places.release()
        return by_evidence(request)

    provider.script = four_at_once
    project.judge(settings="max_calls = 1")
    for number in range(200):
        project.trial(f"task-{number}", answer=f"Answer {number}")
    project.run("--sandbox", "local")
    assert [row["judges"]["quality"]["status"] for row in project.export().values()] == ["scored"] * 200
    assert waits and min(waits) >= RETRY_AFTER
    # The first burst finds the limit. After that it is only probed.
    assert len(waits) < 60
