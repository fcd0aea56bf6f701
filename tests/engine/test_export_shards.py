"""An export that is audited in shards gives what it gives when it is audited whole."""

import msgpack
import pytest

from cutscore.audit.seals import Sealed, Trust
from cutscore.records import exports
from cutscore.records.exports import ExportFile
from cutscore.records.sources import SessionFilter
from cutscore.records.transcripts import Keep
from cutscore_schemas.stored import export
from cutscore_schemas.stored.log import head_after
from tests.designs import make_design
from tests.live_exams import write_export
from tests.logs import TRUST, changed, log_of, sit

ONE = make_design(stopping={"method": "sprt", "max_items": 3})
OTHER = ONE.revised(name="other")
SESSIONS = [*(sit((ONE, OTHER)[n > 2], n) for n in range(6)), sit(ONE, 6, answers=1)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(exports, "SHARD_SESSIONS", 2)
    return write_export(tmp_path / "export", [ONE, OTHER], SESSIONS)


def by_message(function, shards):
    return (function(*msgpack.unpackb(msgpack.packb(shard))) for shard in shards)


def assert_the_same(path, trust=TRUST, design=None, run=by_message):
    asked = SessionFilter(design), Keep.TIMES
    sharded = list(ExportFile(path, trust, run).read(*asked))
    assert msgpack.packb(sharded) == msgpack.packb(list(ExportFile(path, trust).read(*asked)))
    return [finding for finding, *_ in sharded]


def test_shards_get_their_designs_keys_and_receipts(path):
    assert len(assert_the_same(path)) == 8 and len(assert_the_same(path, design="other")) == 4
    heads = {"s3": head_after(log_of(SESSIONS[3]).records), "s4": head_after([b"other"])}
    receipts = {session: [Sealed(head, b"key")] for session, head in heads.items()}
    verdicts = [finding.verdict for finding in assert_the_same(path, Trust(receipts=receipts))]
    assert verdicts[2:5] == ["consistent, signer not checked", "verified", "altered"]


def test_damage_to_any_frame_gives_the_same_findings(path):
    whole, frames = path.read_bytes(), list(ExportFile(path).frames())
    for frame in frames:
        start, end = frame.offset, frame.offset + export.HEADER.size + len(frame.payload)
        flipped = [whole[:at] + b"\xc1" + whole[at + 1 :] for at in (start, start + 5, end - 1)]
        moved = whole[:start] + whole[end : frames[-2].offset] + whole[start:end]
        for content in (*flipped, moved, whole[: end - 1], whole[:start] + whole[end:]):
            path.write_bytes(content)
            assert_the_same(path)


def test_sessions_that_are_audited_in_step_get_the_findings_that_they_get_alone(path, monkeypatch):
    whole, frames = path.read_bytes(), list(ExportFile(path).frames())
    design, first, last = (frames[n].offset for n in (1, 2, -1))
    late = whole[:design] + whole[first:last] + whole[design:first] + whole[last:]
    for content, sound in ((whole, 8), (whole[: last - 1], 6), (late, 3)):
        path.write_bytes(content)
        together = list(ExportFile(path, TRUST).audit())
        assert sum(finding.verdict.is_sound for finding in together) == sound
        with monkeypatch.context() as patch:
            patch.setattr(exports, "BATCH_BYTES", 0)
            assert list(ExportFile(path, TRUST).audit()) == together


def test_a_result_for_other_bytes_is_not_taken(path):
    forged = [changed(events, -1, label="none") for events in SESSIONS[:6]] + SESSIONS[6:]
    sound = path.with_name("sound")
    path.rename(sound)
    write_export(path, [ONE, OTHER], forged)

    def on_the_sound_file(function, shards):
        return (function(bytes(sound), "", *shard[2:]) for shard in list(shards)[:1])

    assert not any(f.verdict.is_sound for f in assert_the_same(path, run=on_the_sound_file)[:6])
