"""`hemra grade` beside the real rewardkit, on generated rubrics and workspaces, with one scripted provider."""

import functools
import json
import random
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.generated import AGGREGATIONS, Generator, scripted, write_workspace
from support.peers import OFFLINE
from support.verifier import rewardkit_with_extras

pytestmark = pytest.mark.slow

RUBRICS = 30
# These hold our own wording, or what only a price list would give.
NOT_COMPARED = {"description", "judge_output", "usage", "warnings", "reasoning_effort", "hemra_engine_version"}


@pytest.fixture
def site(verifier):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=verifier.app)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def comparable(value):
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: comparable(inner) for key, inner in value.items() if key not in NOT_COMPARED}
    if str(value.get("name")).startswith(("command_", "trajectory_")):
        kept.pop("reasoning", None)  # Ours say why they missed.
        kept["raw"] = float(kept["raw"])
    if isinstance(judge := kept.get("judge"), dict):
        judge["model"] = (judge["model"] or "jev-latest").rpartition("/")[2]  # Ours is always pinned.
    return kept


def criteria_in(detail):
    yield from detail.get("criteria", ())
    for component in detail.get("components", ()):
        yield from criteria_in(component["detail"])


@pytest.mark.parametrize("seed", [1, 2])
def test_rewards_and_details_are_rewardkits(verifier, site, seed):
    write_workspace(verifier.app, random.Random(seed))
    generator = Generator(seed, verifier.app, site)
    folders = [verifier.folder / "rubrics" / f"r{number}" for number in range(RUBRICS)]
    generator.sweep(folders[0])
    for folder in folders[1:]:
        generator.tree(folder)
    verifier.provider.script = scripted
    theirs = verifier.folder / "theirs"
    program = rewardkit_with_extras() / "rewardkit"
    command = [program, *folders, "--workspace", verifier.app, "--output", theirs / "reward.json"]
    peer = subprocess.run(command, env=verifier.env | OFFLINE, cwd=verifier.app, capture_output=True, text=True)
    assert peer.returncode == 0, peer.stderr[-3000:]
    their_calls = len(verifier.provider.requests)
    verifier.hemra("grade", *folders, "--workspace", verifier.app, "--output", verifier.logs / "reward.json")

    ours, expected = verifier.details, json.loads((theirs / "reward-details.json").read_text())
    assert list(ours) == list(expected)
    for name in expected:
        assert comparable(ours[name]) == comparable(expected[name]), name
    assert verifier.rewards == json.loads((theirs / "reward.json").read_text())
    assert len(verifier.provider.requests) == 2 * their_calls

    # The comparison is worth something only if it met every criterion both passing and failing.
    outcomes = {}
    for criterion in (criterion for detail in expected.values() for criterion in criteria_in(detail)):
        outcomes.setdefault(criterion["name"].partition(":")[0], set()).add(criterion["value"])
    assert len(generator.calls) == 23 and [name for name in generator.calls if len(outcomes[name]) < 2] == []
    written = "".join(file.read_text() for file in verifier.folder.glob("rubrics/**/*.toml"))
    assert all(f'"{aggregation}"' in written for aggregation in AGGREGATIONS)
