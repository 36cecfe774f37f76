"""Storing the parts of a very long transcript does not decompress its earlier bodies again and again."""

import random

import pytest

from hemra.store import blobs
from hemra.store.differences import Alike
from hemra.store.records import blob

MB = 1 << 20


@pytest.mark.parametrize("megabytes", [12, 30])
def test_the_parts_of_a_long_document_read_little_and_come_back_whole(megabytes, monkeypatch, tmp_path):
    decompress, decompressed, stored = blobs.decompress, [], {}

    def counted(*args):
        decompressed.append(len(body := decompress(*args)))
        return body

    def bases_of(trial):
        return [sha256 for sha256, one in stored.items() if one.base_of == trial]

    monkeypatch.setattr(blobs, "decompress", counted)
    document = random.Random(1).randbytes(megabytes * MB)
    parts = [b"Part: " + document[start : start + MB] for start in range(0, len(document), MB)]
    packer = blobs.BlobPacker(blobs.BlobReader(stored.__getitem__, tmp_path), bases_of)
    for body, caller in ((document, None), *((part, "judge") for part in parts)):
        for item in packer.pack(blob(body), "trial", caller):
            record = item.record if isinstance(item, Alike) else item
            stored[record.sha256] = record
    assert sum(decompressed) < 10 * len(document)

    reader = blobs.BlobReader(stored.__getitem__, tmp_path)
    assert all(reader.read(blob(body).sha256) == body for body in (document, *parts))
