"""What every judgment of a judge repeats, and what every judge of a trial repeats, is stored once."""

from contextlib import closing

import pytest

from hemra.common.verdicts import CriterionResult, Scored
from hemra.store.blob_writer import BlobWriter
from hemra.store.log import FIRST_RECORD, LogAppender, UnreadableLog
from hemra.store.pruning.runs import prune_run
from hemra.store.records import Blob, CallEnded, Judgment, StoredDocument, blob
from hemra.store.store import Store

QUESTION = " ".join(f"Is rule {number**3} met?" for number in range(200))


def judgment(number, fingerprint="one"):
    result = CriterionResult("rubric", "rules", QUESTION, ("openai/m",), 1.0, 1.0, reasoning=f"Reason {number}.")
    names = {"attempt": f"a{number}", "trial": f"t{number}", "judge": "j", "digest": "", "stamp": "", "limits": ""}
    return Judgment(**names, fingerprint=fingerprint, outcome=Scored({"reward": 1.0}), at=number, criteria=[result])


def scanned(store):
    with store.open("r") as run:
        return list(run.log.scan(FIRST_RECORD, run.log.size()))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.fixture
def log(store):
    with closing(LogAppender(store.log_path("r"))) as log:
        yield log


def test_a_judges_criteria_are_stored_once_and_every_judgment_reads_back(store):
    # There are enough of them that a base lies after the first write of an append.
    written = [judgment(number, "one" if number < 2500 else "two") for number in range(2600)]
    with closing(LogAppender(store.log_path("r"))) as log:
        log.append(written[:10])
        log.append(written[10:])
    for _ in range(2):
        records = scanned(store)[: len(written)]
        assert [record for *_, record in records] == written
        assert sum(end - start > 200 for start, end, _ in records) == 2
        prune_run(store, "r")


def test_a_judgment_that_was_never_written_is_no_base(store, log):
    def stopped():
        yield judgment(1)
        raise OSError

    with pytest.raises(OSError):
        log.append(stopped())
    log.append([judgment(2), judgment(3)])
    assert [record for *_, record in scanned(store)] == [judgment(2), judgment(3)]


def test_damage_to_a_base_is_reported_at_the_base(store, log):
    log.append([judgment(1), judgment(2)])
    (second, *_) = scanned(store)[1]
    log.path.write_bytes(log.path.read_bytes().replace(b"Reason 1", b"Reason 7"))
    with store.open("r") as run, pytest.raises(UnreadableLog, match=f"damaged at byte {FIRST_RECORD};"):
        run.log.read(second)


def test_a_document_is_listed_again_only_if_it_has_changed(store, log):
    old, new = (StoredDocument(trial="t", read="output", sha256=name) for name in ("old", "new"))
    with store.open("r") as run:
        writer = BlobWriter(run, compresses=True)
        for sent in ([old, old], [old, new, new, old], [old]):
            log.append(writer.prepare(sent))
            run.catch_up()
            writer.forget(writer.unindexed())
    assert [record for *_, record in scanned(store)] == [old, new, old]


def test_what_replies_share_is_stored_once(store, log):
    replies = [blob(f"{QUESTION} {number}".encode()) for number in range(3)]
    with store.open("r") as run:
        writer = BlobWriter(run, compresses=True)
        for reply in replies:
            log.append(writer.prepare([reply, CallEnded(id="c", outcome="answered", reply=reply.sha256)]))
        run.catch_up()
        assert [run.blob(reply.sha256) for reply in replies] == [reply.data for reply in replies]
    sizes = [end - start for start, end, record in scanned(store) if isinstance(record, Blob)]
    assert [size < len(QUESTION) / 20 for size in sizes] == [False, True, True]
