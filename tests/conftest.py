import os
import signal
from contextlib import ExitStack
from functools import cache
from itertools import chain

import pytest
import trio
from hypothesis import settings

from support.cluster import can_start_cluster, ray_cluster
from support.engine import engine_runs
from support.project import Project
from support.provider import Provider
from support.trials import SAMPLES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Started in the background, the tests would ignore Ctrl-C, and so would every program that they send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

LONGEST_FILES = ("tests/tasks/test_harbor.py", "tests/daemon/test_faults.py")

_CLUSTERS = ExitStack()


@cache
def shared_cluster(hidden):
    return _CLUSTERS.enter_context(ray_cluster(hidden))


def is_on_cluster(item):
    return bool(item and item.get_closest_marker("cluster"))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """A fixture of the session's would leave Ray to idle beside all the later tests."""
    if not is_on_cluster(nextitem):
        shared_cluster.cache_clear()
        _CLUSTERS.close()


@pytest.fixture
def cluster(request, tmp_path_factory):
    """None, but for a test marked `cluster`, which then runs in the cluster's network with its provider."""
    if not is_on_cluster(request.node):
        yield None
        return
    with (cluster := shared_cluster(tmp_path_factory.getbasetemp())).lent():
        yield cluster
    assert cluster.packets_for_outside() == 0


@pytest.fixture
def provider(cluster):
    with Provider() as server:
        yield server


@pytest.fixture
def project(tmp_path, provider, cluster):
    project = Project(tmp_path, provider)
    project.env |= cluster.env if cluster else {}
    yield project
    for process in project.started:
        process.kill()


@pytest.fixture
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the public sample files are not beside this checkout")
    return SAMPLES


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def sandbox(request):
    return request.param


@pytest.fixture
def anyio_backend():
    return "trio"


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="add the tests marked `long`, and run all at full size")


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, because many tests spend most of their time waiting for a time limit or a container."""
    return (yield) + 1


def longest_first(items, workers):
    """Puts each group of long tests at the start of a worker's share, so that the workers end together.

    xdist gives each worker an equal run of the list, and an idle worker takes tests from the end of another's.
    """
    groups = {name: [] for name in ("cluster", *LONGEST_FILES)}
    rest = []
    for item in items:
        # The cluster's tests stay together, so that they share one cluster.
        groups.get("cluster" if is_on_cluster(item) else item.nodeid.partition("::")[0], rest).append(item)
    ordered = []
    for worker in range(workers):
        ordered += chain(*list(groups.values())[worker::workers])
        room = max(0, len(items) * (worker + 1) // workers - len(ordered))
        ordered += rest[:room]
        del rest[:room]
    return ordered


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):
        for item in items:
            item.add_marker(pytest.mark.timeout(0))
    else:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    items[:] = longest_first(items, getattr(config, "workerinput", {}).get("workercount", 1))


@pytest.fixture(autouse=True)
def seeded_task_order(request):
    """Trio runs ready tasks in a random order. It has only these private settings to seed that order."""
    if request.node.get_closest_marker("anyio"):
        trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING = True
        trio._core._run._r.seed(0)


@pytest.fixture
def size(request):
    """Chooses between a test's size in CI and its size under --long."""
    return lambda quick, long: long if request.config.getoption("--long") else quick


def pytest_runtest_setup(item):
    if is_on_cluster(item) and not can_start_cluster():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a cluster's namespaces need root, on Linux")
    if item.get_closest_marker("docker") and not engine_runs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Docker engine runs; tests/run starts one")
