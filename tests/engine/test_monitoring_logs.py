"""Monitoring from real logs: which sessions count, their times, and what is written."""

import csv
import re
import shlex
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from math import isnan

import numpy as np
import pytest

import cutscore
from cutscore import CutscoreError, Session
from cutscore.appeals.rescoring import Correction, rescore
from cutscore.audit.logs import read_events
from cutscore.audit.seals import NO_TRUST
from cutscore.compiler.admission import encode_chances, in_255ths
from cutscore.monitoring import drift, remedies
from cutscore.monitoring.analysis import Analysis
from cutscore.monitoring.exam import Exam
from cutscore.outcome import outcome_of
from cutscore.preparation.designs import prepared
from cutscore.records.exports import ExportFile
from cutscore.records.transcripts import Keep, answer_times_ms, audit_session
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.session.commands import CloseSession
from tests.blueprints import RANGES, attributed_items, blueprinted
from tests.designs import inline_bank, make_design, varied_bank
from tests.live_exams import HOSTILE, HOUR_MS, blocks_of, drifting, hostile_exam, sat, write_export
from tests.logs import NOON_MS, SCALED, changed, eventful, sit

SMALL = make_design(stopping={"method": "sprt", "max_items": 6})


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    design, sessions = hostile_exam()
    export = write_export(folder / "year.export", [design], sessions)
    lines = [f"c{n};{('<i>North', '=South')[n % 2]}" for n in range(len(sessions))]
    (folder / "who.csv").write_text("\n".join(["reference;region", *lines]))
    return folder, sessions, cutscore.monitor(export, groups=folder / "who.csv", out=folder / "out")


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def asked_by(result):
    """The arguments of `cutscore.rescore` that the report's command stands for."""
    (command,), asked = (
        result.review.rescore,
        {"correct": {}, "drop": [], "since": {}, "before": {}},
    )
    for word in shlex.split(command)[4:]:
        option, _, value = word.removeprefix("--").partition("=")
        if option == "drop":
            asked[option].append(value)
        else:
            asked[option].update([value.split("=")])
    return asked


def test_a_leak_is_found_from_logs_with_the_decisions_that_rescoring_changes(watched):
    folder, _, result = watched
    assert set(result.flagged_items["item"]) == set(HOSTILE) and result.is_sound
    halfway = datetime.fromtimestamp((NOON_MS + 400 * HOUR_MS) / 1000, UTC)
    for since in result.flagged_items["since"]:
        assert abs((datetime.fromisoformat(since) - halfway).days) <= 3
    for row in result.flagged_items:
        since = asked_by(result)["since"][row["item"]]
        counts = cutscore.rescore(folder / "year.export", drop=row["item"], since=since).counts
        assert row["decisions_changed"] == counts["decision changes"]
        assert row["need_more_items"] == counts["needs more items"] > 0
    marked = Counter(result.sessions["if_corrected"])
    assert f"change {marked['decision changes']} decision" in str(result)
    assert f"leave {marked['needs more items']} short" in str(result)
    assert not result.sessions["if_corrected"][:350].any()
    listed = cutscore.rescore(folder / "year.export", **asked_by(result)).changed
    assert dict(zip(listed["session"], listed["change"], strict=True)) == {
        row["session"]: row["if_corrected"] for row in result.sessions if row["if_corrected"]
    }


def test_the_command_for_a_leak_takes_no_pass_away(watched):
    result = watched[2]
    assert result.review.remedies.lowered.total() and "--allow-lower" not in str(result)
    assert "--drop" in result.review.amend[0] and "that would go down" in str(result)


def test_a_command_that_would_amend_nobody_is_not_advised(watched, monkeypatch):
    result, found = watched[2], watched[2].review.remedies
    assert "cutscore amend" in str(result)
    monkeypatch.setattr(found, "together", found.lowered)  # as after that command
    assert "cutscore amend" not in str(result)


@pytest.mark.parametrize("letters", ["AB", "ABCD"])
def test_the_letters_of_shuffled_options_are_not_taken_for_a_key(letters):
    items = [{"a": 1.3, "b": n / 10 - 0.6} for n in range(9)]
    design = make_design(bank=inline_bank(*items), stopping={"method": "fixed", "max_items": 9})
    exam, random = Exam([design]), np.random.default_rng(0)
    blocks, count = blocks_of(exam, 1, (random.normal(size=500), drifting(design, [4], 1)))
    for block in blocks:
        block.responses[:] = random.choice([*map(exam.response_number, letters)], block.rows.shape)
    (change,) = Analysis(exam, blocks, count).changes
    assert (change.flag, change.key) == (drift.HARDER, None)


def test_an_item_in_doubt_changes_no_result_unless_it_is_known_to_have_leaked(tmp_path):
    items = [{"a": 2.0, "b": n / 10 - 0.3} for n in range(7)]
    design = make_design(bank=inline_bank(*items), stopping={"method": "fixed", "max_items": 6})
    p = 1 / (1 + np.exp(2 * (design.bank.b[:, 0] - 0.7 * (np.arange(7) == 3))))  # all at θ = 0
    export = write_export(tmp_path / "e", [design], [sat(design, n, p.item) for n in range(200)])
    result = cutscore.monitor(export)
    assert [(row["item"], row["flag"]) for row in result.flagged_items] == [("M4", drift.EITHER)]
    assert result.flagged_items[0]["decisions_changed"] > 0
    assert not (result.review.amend or result.review.rescore or result.review.withdraw)
    assert not result.sessions["if_corrected"].any()
    assert np.isnan(result.sessions["preknowledge"]).all()
    assert "1 item back to pretest" in str(result) and "1 pretest item in place" in result.page()
    assert asked_by(cutscore.monitor(export, compromised="M4"))["drop"] == ["M4"]


def test_embedded_sessions_are_predicted_without_counts_of_exposure(tmp_path):
    design = SMALL.revised(exposure={"method": "eligibility", "max_rate": 0.2})
    sessions = [Session(design, seed) for seed in range(150)]
    for session, theta in zip(sessions, np.linspace(-1, 1, 150), strict=True):
        while session.item:
            session.respond(int(theta > design.bank.b[design.bank.index[session.item], 0]))
    export = write_export(tmp_path / "export", [design], [session.events for session in sessions])
    (overlap,) = cutscore.monitor(export).figures.where(figure="Scored items that two tests share")
    assert overlap["predicted"] == pytest.approx(overlap["observed"], abs=0.015)


def test_the_list_of_sessions_leads_with_the_passes_that_preknowledge_may_have_made(watched):
    sessions, listed = watched[2].sessions, watched[2].review.worst_sessions
    assert {row["label"] for row in sessions if "preknowledge" in row["flag"]} == {"fail"}
    lifted = sessions[(sessions["preknowledge"] > 0) & (sessions["chance_too_high"] > 0.5)]
    assert len(lifted) > 3 and {*lifted["label"]} == {"pass"} and lifted["if_corrected"].all()
    leading = [row["chance_too_high"] for row in listed[: len(lifted)]]
    assert leading == sorted(lifted["chance_too_high"], reverse=True)[: len(listed)]
    assert (labels := [row["label"] for row in listed]) == sorted(labels, reverse=True)


@pytest.fixture(scope="module")
def wrongly_keyed(tmp_path_factory):
    """Five months, from the middle of which M1's key is B in place of A. The platform says so."""
    items = [{"a": 1.3, "b": n / 10 - 0.6} for n in range(13)]
    stopping, scale = {"method": "fixed", "max_items": 9}, {"slope": 100, "intercept": 500}
    design = make_design(
        bank=inline_bank(*items), stopping=stopping, content={"opening": ["M1"]}, scale=scale
    )
    random, logs, truly = np.random.default_rng(0), [], []
    for n in range(450):
        p = 1 / (1 + np.exp(1.3 * (design.bank.b[:, 0] - random.normal())))
        scores = dict(zip(design.item_ids, (random.random(len(p)) < p).tolist(), strict=True))
        option = "A" if scores["M1"] else random.choice(["B", "C", "D"])
        marked = scores | {"M1": option == ("A" if n < 300 else "B")}
        fields = {"M1": {"response": str(option)}}

        def answer(item, fields=fields):
            return {"duration_ms": int(random.lognormal(10, 0.4))} | fields.get(item, {})

        right = np.array(list(marked.values())).item
        logs.append(sat(design, n, right, lambda _: 50, 8 * HOUR_MS, answer))
        truly.append(cutscore.score(design, {i: int(scores[i]) for i in replay(logs[-1]).items}))
    export = write_export(tmp_path_factory.mktemp("keyed") / "export", [design], logs)
    return export, logs, truly, cutscore.monitor(export)


def test_a_wrong_key_is_marked_again_from_the_change_by_the_command_given(wrongly_keyed):
    export, logs, truly, result = wrongly_keyed
    (row,) = result.flagged_items
    assert (row["item"], row["flag"], row["likely_key"]) == ("M1", "miskeyed", "A")
    rows = zip(result.sessions, truly, strict=True)
    wronged = {row["session"] for row, true in rows if row["label"] != true.label}
    assert set(result.sessions.where(if_corrected="decision changes")["session"]) == wronged
    assert row["decisions_changed"] == len(wronged) > 3
    since_ms = result.review.remedies.correction.spans["M1"].since_ms
    assert logs[299][-1].time_ms < since_ms < logs[303][0].time_ms
    listed = cutscore.rescore(export, **(asked := asked_by(result)), changed_only=True)
    assert asked["correct"] == {"M1": "A"} and set(listed.sessions["session"]) == wronged
    assert "M1" not in result.next_design.item_ids and not result.next_design.content.opening


def test_a_fault_that_was_mended_is_corrected_only_while_it_lasted(tmp_path):
    items = [{"a": 1.3, "b": n / 10 - 0.6} for n in range(9)]
    design = make_design(bank=inline_bank(*items), stopping={"method": "fixed", "max_items": 9})
    random, logs = np.random.default_rng(0), []
    for n in range(400):
        p = 1 / (1 + np.exp(1.3 * (design.bank.b[:, 0] - random.normal())))
        p[0] = (1 - p[0]) / 3 if 150 <= n < 250 else p[0]
        logs.append(sat(design, n, p.item))
    result = cutscore.monitor(export := write_export(tmp_path / "export", [design], logs))
    listed = cutscore.rescore(export, **asked_by(result), changed_only=True).sessions
    marked = result.sessions.where(if_corrected="decision changes")["session"]
    assert set(listed["session"]) == set(marked) and all(145 < int(s[1:]) < 255 for s in marked)
    down = len(listed.where(new_label="fail"))
    assert f"({len(marked) - down} up, {down} down)" in str(result) and len(marked) > down
    assert "Already mended or taken out of use: M1" in str(result) and not result.review.in_service


def test_a_report_over_two_years_leads_with_the_items_that_are_still_in_use(tmp_path):
    """In the first year M1 is miskeyed and M2 drifts. In the second, M3 is miskeyed."""
    items = [{"a": 1.5, "b": n / 10 - 0.6} for n in range(12)]
    first = make_design(bank=inline_bank(*items), stopping={"method": "fixed", "max_items": 12})
    b = first.bank.b + (np.arange(12) == 1)[:, None]
    bank = replace(first.bank, b=b).only(first.bank.ids[1:])
    second = first.revised(bank, stopping={"method": "fixed", "max_items": 11})
    random, logs = np.random.default_rng(0), []
    for n in range(260):
        p = 1 / (1 + np.exp(1.5 * (b[n >= 200 :, 0] - random.normal())))
        p[int(n >= 200)] = (1 - p[int(n >= 200)]) / 3
        logs.append(sat(first if n < 200 else second, n, p.item))
    result = cutscore.monitor(write_export(tmp_path / "export", [first, second], logs))
    lines = str(result).splitlines()
    assert lines[0] == "1 item in use is not answered as the bank says: M3 (miskeyed)."
    assert "Already mended or taken out of use: M1 (miskeyed), M2 (harder)." in lines
    assert result.review.withdraw.endswith("exam M3") and asked_by(result)["drop"] == ["M1", "M3"]


def test_each_annual_figure_has_a_count_and_a_margin_over_months(wrongly_keyed):
    _, logs, _, result = wrongly_keyed
    figures = {row["figure"]: row for row in result.figures}
    assert (result.figures["margin"] >= 0).all() and (result.figures["count"] >= 10).all()
    assert figures["No result"]["observed"] == 0 < figures["No result"]["margin"]
    design = result.review.exam.latest
    scores = [outcome_of(design, replay(log)).score for log in logs]
    mean, sd = (figures[f"Score, {name}"]["observed"] for name in ("mean", "SD"))
    assert (mean, sd) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert figures["Score, mean"]["margin"] == pytest.approx(1.96 * sd / 450**0.5)
    minutes = figures["Minutes on the clock, mean"]  # the platform's own times are half as long
    assert minutes["observed"] == 7.5 and minutes["predicted"] == pytest.approx(7.5, rel=0.03)
    page = result.page()
    assert "from 2026-06-01 to 2026-10-29" in page and "Days since 2026-06-01" in page
    assert "fixed length, 9 items" in page and not re.search(r"±0\.0+<", page)


def test_versions_that_do_not_share_a_scale_are_refused_with_a_way_on(tmp_path):
    moved = SMALL.revised(replace(SMALL.bank, b=SMALL.bank.b + 0.5))
    export = write_export(tmp_path / "export", [SMALL, moved], [sit(SMALL, 0), sit(moved, 1)])
    with pytest.raises(CutscoreError, match=rf"moved together by 0\.50 .* {moved.digest}"):
        cutscore.monitor(export)
    assert cutscore.monitor(export, moved.digest).next_bank.b.tolist() == moved.bank.b.tolist()


def test_only_the_surest_items_are_dropped_alone_where_all_would_take_long(watched, monkeypatch):
    monkeypatch.setattr(remedies, "RESCORINGS", 100)
    result = cutscore.monitor(watched[0] / "year.export")
    first, second = result.flagged_items["need_more_items"]
    assert first > 0 and second is None and "Only 1 of the items" in result.page()


def test_the_files_hold_every_answer_and_users_text_stays_text(watched):
    folder, sessions, result = watched
    out = folder / "out"
    items, people, answers = (read(out / f"{n}.csv") for n in ("items", "sessions", "responses"))
    assert [*items[0]][:2] == ["item", "flag"] and [*people[0]][:2] == ["session", "flag"]
    assert {row["item"] for row in items if row["flag"]} == {"'" + HOSTILE[0], HOSTILE[1]}
    assert [row["flag"] for row in people] == list(result.sessions["flag"])
    for events, row in zip(sessions, answers, strict=True):
        given = {item.removeprefix("'"): score for item, score in row.items() if score}
        expected = {item: str(score) for item, score in zip(*replay(events).answers, strict=True)}
        assert given == expected | {"session": events[0].session}
    assert cutscore.load_bank(out / "pretest.csv", D=1.702) == result.pretest
    assert all(len(row["evidence"].partition(".")[2]) <= 4 for row in items)
    assert [row["group"] for row in read(out / "groups.csv")] == ["<i>North", "'=South"]
    assert out.stat().st_mode & 0o077 == 0


def test_the_page_opens_with_what_needs_action_and_keeps_users_text_as_text(watched, browser):
    page = browser.new_page()
    page.goto((watched[0] / "out" / "report.html").as_uri())
    assert page.locator("h2").first.inner_text() == "What needs action"
    assert page.locator("main b, main i").count() == 0 and HOSTILE[1] in page.inner_text("main")
    assert page.locator("figure").count() == 2 * len(HOSTILE) + 2
    page.close()


def test_results_do_not_depend_on_how_sessions_are_split_between_exports(watched, tmp_path):
    _, sessions, whole = watched
    design = whole.review.exam.latest
    late = write_export(tmp_path / "late", [design], sessions[:299:-1])
    early = write_export(tmp_path / "early", [design], [*sessions[:400], sessions[400][:2]])
    parts = cutscore.monitor([late, early], design.name)
    assert (parts.items, parts.sessions, parts.figures) == (
        whole.items,
        whole.sessions,
        whole.figures,
    )
    assert parts.review.left_out == {"already counted from another export": 100}
    assert "".join(parts.review.rescore).count("--file") == 2
    assert "--file" not in "".join(parts.review.amend)  # which takes only a store's own archives


def test_only_sound_ended_sittings_of_the_design_and_span_count(tmp_path):
    other, revised = SMALL.revised(name="other"), SMALL.revised(cutscores=[0.2])
    cut_short = sit(SMALL, 3, answers=2)
    cut_short += decide(SMALL, replay(cut_short), CloseSession(time_ms=cut_short[-1].time_ms))
    continued = continued_log(SMALL, cut_short, by="ann", time_ms=cut_short[-1].time_ms)
    continued += decide(SMALL, replay(continued), CloseSession(time_ms=cut_short[-1].time_ms))
    forged = changed(sit(SMALL, 5, right=0), -1, category=1, label="pass")
    logs = [
        sit(SMALL, 0),
        sit(revised, 1),
        sit(other, 2),
        cut_short,
        sit(SMALL, 4, answers=1),
        forged,
    ]
    paths = [
        write_export(tmp_path / name, [SMALL, other, revised], some)
        for name, some in (("a", logs), ("b", [continued]))
    ]
    result = cutscore.monitor(paths, "exam")
    assert list(result.sessions["session"]) == ["s0", "s1", continued[0].session]
    assert result.review.left_out == dict.fromkeys(
        ["failed audit", "still open", "continued in another session"], 1
    )
    assert [fault.session for fault in result.faults] == ["s5"] and not result.is_sound
    assert "too little data" in str(result) and "1 session failed audit" in result.page()
    assert list(cutscore.monitor(paths, revised.digest).sessions["session"]) == ["s1"]
    span = {"since": "2026-06-01T12:00:00.001", "before": "2026-06-01T14:00:00.003+02:00"}
    assert list(cutscore.monitor(paths, "exam", **span).sessions["session"]) == ["s1"]
    with pytest.raises(CutscoreError, match="exam, other; name one design"):
        cutscore.monitor(paths)


def test_sessions_that_share_an_id_both_count_and_no_copy_hides_a_fault(tmp_path):
    first, namesake = sit(SMALL, 0), changed(sit(SMALL, 1), 0, session="s0")
    forged = changed(sit(SMALL, 5, right=0), -1, category=1, label="pass")
    paths = [
        write_export(tmp_path / "a", [SMALL], [first, forged]),
        write_export(tmp_path / "b", [SMALL], [namesake, forged[:2]]),
    ]
    for in_order in (paths, paths[::-1]):
        result = cutscore.monitor(in_order)
        assert list(result.sessions["session"]) == ["s0", "s0"]
        assert result.review.left_out == {"failed audit": 1}


def test_groups_have_no_pass_rate_where_there_is_no_cutscore(tmp_path):
    design = make_design(cutscores=[], stopping={"method": "fixed", "max_items": 2})
    logs = [sit(design, n, reference="c") for n in range(10)]
    (groups := tmp_path / "who.csv").write_text("reference,region\nc,North")
    result = cutscore.monitor(write_export(tmp_path / "export", [design], logs), groups=groups)
    (north,) = result.groups
    assert north["items"] == 2 and isnan(north["pass_rate"]) and isnan(north["no_category"])
    assert "nan" not in result.page().split("</style>")[1]


def test_a_mistyped_design_gets_the_names_and_hashes_that_the_export_has(tmp_path):
    export = write_export(tmp_path / "export", [SMALL], [sit(SMALL)])
    with pytest.raises(CutscoreError, match=r"'exan' to monitor; did you mean 'exam'\?"):
        cutscore.monitor(export, "exan")
    with pytest.raises(CutscoreError, match=SMALL.digest):
        cutscore.monitor(export, SMALL.digest[:12])
    with pytest.raises(CutscoreError, match=r"in that span of time to monitor$"):
        cutscore.monitor(export, "exam", since="2030-01-01")


def test_a_groups_file_that_misses_sessions_or_its_key_column_is_pointed_out(tmp_path):
    sessions = [sit(SMALL, n, reference=f"{n:02}") for n in range(12)]
    export, path = write_export(tmp_path / "export", [SMALL], sessions), tmp_path / "who.csv"
    rows = "".join(f"{n},north\n" for n in range(12))  # as a spreadsheet saves 00, 01 and so on
    path.write_text("reference,region\n" + rows)
    assert "does not list 10 of the 12 sessions" in str(cutscore.monitor(export, groups=path))
    path.write_text("candidate,region\n" + rows)
    with pytest.raises(CutscoreError, match="no header row with a column named reference"):
        cutscore.monitor(export, groups=path)


def test_a_change_that_is_older_than_the_span_is_not_dated_to_its_start(watched):
    folder, _, whole = watched
    late = cutscore.monitor(folder / "year.export", since="2026-06-22")
    assert "2026-06-22</span> or earlier" in late.page() and "or earlier" not in whole.page()


def test_a_design_with_rules_and_passages_is_reported_on_and_rescored(tmp_path):
    design = prepared(blueprinted(RANGES[:2], attributed_items(sets=6))[0])
    export = write_export(tmp_path / "export", [design], [sit(design, n) for n in range(30)])
    blueprint = cutscore.monitor(export).figures.where(section="Blueprint")
    assert len(blueprint) == 3 and 'area == "B"' in blueprint[2]["figure"]
    assert {*blueprint["observed"], *blueprint["predicted"]} == {1}
    correction, source = Correction(frozenset(design.item_ids[::3])), ExportFile(export)
    for log in source.logs():
        kept = audit_session(log, source.designs, NO_TRUST, Keep.ANSWERS).transcript.state(design)
        whole = replay(read_events(log.session, log.records)[1])
        assert rescore(design, kept, correction) == rescore(design, whole, correction)


def test_a_broken_exposure_cap_calls_for_action(tmp_path):
    design = SMALL.revised(exposure={"method": "eligibility", "max_rate": 0.5})
    logs = [sit(design, n, admission=encode_chances(in_255ths([1] * 60))) for n in range(200)]
    result = cutscore.monitor(write_export(tmp_path / "export", [design], logs))
    over = (result.items["exposure"] > 0.65).sum()
    assert over and f"more than the cap of 50% of candidates: {over} (" in str(result)
    before_the_cap = [*(sit(SMALL, n) for n in range(199)), logs[-1]]
    export = write_export(tmp_path / "export", [SMALL, design], before_the_cap)
    assert "the cap" not in str(cutscore.monitor(export))


def test_what_an_item_was_given_as_a_pretest_item_breaks_no_cap(tmp_path):
    later = SMALL.revised(exposure={"method": "eligibility", "max_rate": 0.5})
    stopping = {"method": "sprt", "min_items": 4, "max_items": 6}
    first = later.revised(pretest={"items": ["I01", "dropped"], "count": 2}, stopping=stopping)
    admission = encode_chances(in_255ths([0.4] * 60))
    logs = [sit(first if n < 160 else later, n, admission=admission) for n in range(200)]
    result = cutscore.monitor(write_export(tmp_path / "export", [first, later], logs))
    (scored,), (dropped,) = (result.items.where(item=item) for item in ("I01", "dropped"))
    assert "the cap" not in str(result)
    assert not scored["is_pretest"] and scored["exposure"] < 0.2
    assert dropped["is_pretest"] and dropped["exposure"] == 0.8


def test_each_version_is_held_against_its_own_parameters(tmp_path):
    def version(b, **settings):
        bank = inline_bank({"a": 1, "b": b}, {"a": 1, "b": 0}, {"a": 1, "b": 0.1})
        return make_design(bank=bank, stopping={"method": "fixed", "max_items": 3}, **settings)

    versions = version(-9), version(9, labels=["no", "yes"])
    logs = [
        sit(design, 10 * n + k, right=1 - n) for n, design in enumerate(versions) for k in range(3)
    ]
    result = cutscore.monitor(write_export(tmp_path / "export", versions, logs))
    assert result.items[0]["expected_score"] == pytest.approx(0.5, abs=0.01)
    assert list(result.sessions["label"]) == ["pass"] * 3 + ["no"] * 3
    assert str(result) == "With 6 sessions there is too little data to flag anything. It takes 200."


def test_an_answers_time_is_the_platforms_or_else_the_examinees_clock():
    events = eventful()  # a minute an answer, amid a break, a pause, outages and a continuation
    assert set(answer_times_ms(events, replay(events))) == {58_000}
    by_clock = [
        e.model_copy(update={"duration_ms": None}) if e.type == "ResponseRecorded" else e
        for e in events
    ]
    assert set(answer_times_ms(by_clock, replay(by_clock))) == {60_000}
    in_one_turn = answer_times_ms(by_clock, replay(by_clock)._replace(joined=(2, 3)))
    assert [isnan(time) for time in in_one_turn[:5]] == [False, True, True, True, False]


@pytest.mark.parametrize(
    "design",
    [
        SCALED,
        make_design(cutscores=[], stopping={"method": "fixed", "max_items": 1}),
        make_design(cutscores=[-1, 0, 1], bank=varied_bank(1, 40, ("GRM", "4PL"), (3, 9))),
    ],
    ids=["every setting", "no cutscore", "steep, with four levels"],
)
@pytest.mark.filterwarnings("error")
def test_any_design_and_any_number_of_answers_gives_a_report(design, tmp_path):
    unanswered = Session(design, 0)
    unanswered.close()
    for logs in ([unanswered.events], [unanswered.events, *(sit(design, n) for n in range(200))]):
        export = write_export(tmp_path / "export", [design], logs)
        result = cutscore.monitor(export, compromised=design.item_ids[1], out=tmp_path / "out")
        assert len(result.sessions) == len(logs) and "nan" not in result.page().split("</style>")[1]
        assert np.isfinite(result.figures["observed"]).sum() >= len(result.figures) - 1


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"design": "exma"}, None, "no ended session of the design 'exma'"),
        ({"since": "June"}, None, "since: expected a time"),
        ({"since": "2030-01-01"}, None, "in that span of time"),
        ({"compromised": "nowhere"}, None, "'nowhere' is not in the bank"),
        ({}, "id,sex\nc1,f", "no header row"),
        ({}, "reference,sex\nc2,f", "the reference of none of the sessions"),
        ({}, "reference,sex\nc1,f\nc1,m", "row 3: an earlier row puts this reference"),
        ({"out": "."}, "reference,sex\nc1,f", "groups.csv is being read"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, groups, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export = write_export(tmp_path / "export", [SMALL], [sit(SMALL, reference="c1")])
    if groups:
        (tmp_path / "groups.csv").write_text(groups)
    with pytest.raises(CutscoreError, match=message):
        cutscore.monitor(export, groups=groups and "groups.csv", **options)
