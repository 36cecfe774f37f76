"""The event log's file, and the index derived from it."""

import struct
from contextlib import closing

import msgpack
import pytest

from hemra.store.log import FIRST_RECORD, LogAppender, StoreError
from hemra.store.records import JobAdded
from hemra.store.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    with closing(LogAppender(store.log_path("run"))) as log:
        log.append(JobAdded(folder=folder) for folder in ("first", "second", "third"))
    return store


def jobs(store):
    with store.open("run") as run:
        return run.jobs()


def forget_index(store):
    for part in store.root.rglob("*.sqlite*"):
        part.unlink()


def records(data):
    offset = FIRST_RECORD
    while offset < len(data):
        (length,) = struct.unpack_from(">I", data, offset)
        yield offset, msgpack.unpackb(data[offset + 12 : offset + 12 + length])
        offset += 12 + length


def test_a_tail_torn_at_any_byte_is_dropped(store):
    path = store.log_path("run")
    whole = path.read_bytes()
    last = list(records(whole))[-1][0]
    for end in range(last, len(whole)):
        for padding in (b"", bytes(len(whole) - end + 100)):
            path.write_bytes(whole)
            assert jobs(store) == ["first", "second", "third"]
            path.write_bytes(whole[:end] + padding)
            if padding:
                forget_index(store)
            assert jobs(store) == ["first", "second"]


def test_damage_at_any_byte_before_the_tail_is_reported(store):
    path = store.log_path("run")
    whole = path.read_bytes()
    _, second, third = (offset for offset, _ in records(whole))
    for at in range(second, third):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        forget_index(store)
        with pytest.raises(StoreError, match=f"damaged at byte {second}"):
            jobs(store)


def test_a_newer_format_is_refused(store):
    path = store.log_path("run")
    path.write_bytes(path.read_bytes()[:8] + struct.pack(">I", 99) + path.read_bytes()[12:])
    with pytest.raises(StoreError, match="upgrade HEMRA"):
        jobs(store)


def test_a_broken_index_is_rebuilt(store):
    jobs(store)
    (index,) = store.root.rglob("*.sqlite")
    index.write_bytes(b"not a database" * 100)
    assert jobs(store) == ["first", "second", "third"]


def test_a_run_carries_on_after_a_torn_tail_and_keeps_each_body_once(project):
    project.judge()
    for attempt in range(3):
        project.trial(attempt=attempt, answer="The same answer.")
    project.run()
    log = Store(project.folder / ".hemra").log_path("strong")
    log.write_bytes(log.read_bytes()[:-20])
    project.run()
    assert [row["judges"]["quality"]["score"] for row in project.export().values()] == [1.0] * 3
    with Store(project.store).open("strong") as run:
        kinds = [type(record).__name__ for *_, record in run.log.scan(FIRST_RECORD, run.log.size())]
    assert kinds.count("Judgment") == 3
    assert kinds.count("Blob") == len(("output", "request", "reply"))


def test_any_writer_drops_a_torn_tail_before_it_appends(store):
    path = store.log_path("run")
    whole = path.read_bytes()
    for end in range(list(records(whole))[-1][0], len(whole)):
        path.write_bytes(whole[:end])
        forget_index(store)
        with closing(LogAppender(path)) as log:
            log.append([JobAdded(folder="then another")])
            log.append([JobAdded(folder="then the last")])
        assert jobs(store) == ["first", "second", "then another", "then the last"]
