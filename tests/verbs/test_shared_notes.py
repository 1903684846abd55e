"""The files of corrections and labels that go into git: what they give away, and to whom."""

import errno
import json
import random
import re
import shutil
import subprocess
import threading
import warnings
from pathlib import Path

import pandas as pd
import pytest
from support import released_jobs

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._core import row_locks, sealing
from nbagents._core.values import digest, dumps
from nbagents._jobs import job_corrections
from nbagents._store.store import Store
from nbagents._tables.row_batches import BatchedRows
from nbagents._tables.row_identity import RowIdentities, mark_of
from nbagents.testing import ScriptedModel

SHARED = ("corrections.jsonl", "labels.jsonl")
STORES = Path(__file__).parents[1] / "stores"
LONG = "I was charged twice for the same order, and nobody has answered my letters about it: "


def people(texts):
    numbers = random.Random(0).sample(range(10**8, 10**9), len(texts))
    return pd.DataFrame({"ssn": list(map(str, numbers)), "text": texts})


SHORT_TEXTS = people([f"text {n}" for n in range(12)])
LONG_TEXTS = people([f"{LONG}{n}" for n in range(12)])
TWINS = people(["flu", "gout", "cold"] * 4)


def run(frame, store=".nbagents", instruction="Route {text}", **options):
    return frame.agents.map(
        instruction,
        output_schema={"team": ["first", "second", "third", "other"]},
        model=ScriptedModel({"team": "other"}),
        workspace=nbagents.Workspace(store=store),
        **options,
    )


def store_in(folder=".nbagents"):
    return Store(Path(folder).absolute())


def corrected(out):
    return out.team[out.team != "other"].to_dict()


def labelled(out):
    return out.agents.audit("team").labels.dropna().to_dict()


def committed(store=".nbagents"):
    return "".join(path.read_text() for name in SHARED if (path := Path(store, name)).exists())


def lines(store=".nbagents"):
    return [json.loads(line) for line in committed(store).split("\n") if line]


def clone(source=".nbagents", to="clone"):
    Path(to).mkdir()
    for name in (name for name in SHARED if Path(source, name).exists()):
        shutil.copy(Path(source, name), to)
    return to


def enter(out, row=4, value="first"):
    out.agents.job.correct(out.agents.job.items().item_id[row], team=value)
    out.agents.audit("team").record({row: value})


def within_reach(texts, store=".nbagents"):
    """Return all that someone can read who has the files and has guessed these texts."""
    digests, found = [digest(dumps([text])) for text in texts], lines(store)
    keys = row_locks.unlock_each([line for line in found if "lock" in line], digests)
    secrets, seen = [*digests, *(key.hex() for key in keys if key)], [committed(store)]
    boxes = [line[name] for line in found for name in ("sealed", "named") if name in line]
    hidden = [one for box in boxes for secret in secrets if (one := sealing.opened(box, secret))]
    samples = {one["sample"] for one in hidden if "sample" in one}
    secrets = [sample + secret for sample in samples for secret in ("", *secrets)]
    hidden += [one for box in boxes for secret in secrets if (one := sealing.opened(box, secret))]
    return "".join([*seen, *map(dumps, hidden)])


@pytest.mark.parametrize("frame", [SHORT_TEXTS, LONG_TEXTS, TWINS], ids=["short", "long", "twins"])
def test_a_clone_with_the_rows_gets_the_notes_and_the_files_hold_no_digest(frame):
    enter(run(frame, id_column="ssn"))
    digests = [*map(mark_of, frame.ssn), *(digest(dumps([text]))[:12] for text in frame.text)]
    assert not [one for one in digests if one in committed()]
    assert '"field":"team","value":"first"' in committed()
    theirs = run(frame[2:8][::-1], clone(), id_column="ssn")
    assert corrected(theirs) == labelled(theirs) == {4: "first"}
    assert corrected(run(frame[4:5], "clone", id_column="ssn")) == {4: "first"}  # It has the keys.
    edited = frame.assign(text=frame.text.mask(frame.index == 4, "edited"))
    with pytest.warns(AgentsWarning, match="text or file has changed"):
        assert not corrected(run(edited, clone(to="another"), id_column="ssn"))


def test_one_guess_opens_nothing_of_a_short_row():
    enter(run(SHORT_TEXTS[["ssn"]].rename(columns={"ssn": "text"})))
    assert within_reach(SHORT_TEXTS.ssn[3:5]) == committed()
    assert within_reach(SHORT_TEXTS.ssn[3:6]) != committed()


@pytest.mark.parametrize("place", ["id", "column", "index"])
def test_texts_that_anyone_can_guess_give_no_number_away(place):
    frame = TWINS.set_index("ssn") if place == "index" else TWINS
    out = run(frame, id_column="ssn" if place == "id" else None)
    out.agents.job.correct(out.agents.job.items().item_id[4], team="first")
    out.agents.audit("team").record({frame.index[4]: "first"})
    read = within_reach(["flu", "gout", "cold"])
    assert '"cells"' in read
    assert '"drawn"' not in read
    assert not [number for number in TWINS.ssn if mark_of(number) in read]


def test_a_clone_whose_other_columns_differ_gets_the_notes():
    enter(run(SHORT_TEXTS.assign(loaded=[f"monday {n}" for n in range(12)])))
    theirs = run(SHORT_TEXTS.assign(loaded=[f"friday {n}" for n in range(12)]), clone())
    assert corrected(theirs) == labelled(theirs) == {4: "first"}


def test_a_pilots_correction_reaches_a_clone_that_runs_only_the_whole_table():
    frame = people([f"text {n}" for n in range(1500)])
    run(frame[:4]).agents.job.correct("row-2", team="first")
    assert corrected(run(frame)) == {1: "first"}
    before = committed()
    assert corrected(run(frame, clone())) == corrected(run(frame)) == {1: "first"}
    assert committed() == before
    run(frame[:4]).agents.job.correct("row-2")
    assert "first" not in committed()


def test_a_replaced_or_withdrawn_value_leaves_the_files_and_a_repeat_changes_nothing():
    enter(out := run(SHORT_TEXTS))
    before = committed()
    enter(out)
    assert committed() == before
    enter(out, value="second")
    assert ("first" in committed(), committed().count("second")) == (False, 2)
    out.agents.job.correct("row-5")
    out.agents.audit("team").record({4: None})
    assert "second" not in committed()
    assert corrected(run(SHORT_TEXTS)) == labelled(out) == {}


def test_a_changed_label_keeps_its_coder_the_earliest():
    audit = run(SHORT_TEXTS).agents.audit("team")
    for coder, label in ("ann", "first"), ("ben", "second"), ("ann", "third"):
        audit.record({0: label}, coder=coder)
    assert audit.labels[0] == "third"


def git(*arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_merge_brings_no_withdrawn_value_back():
    enter(out := run(SHORT_TEXTS))
    git("init", "-b", "main")
    git("add", "-A")
    git("commit", "-m", "first")
    assert {Path(name).name for name in git("ls-files").split()} == {".gitattributes", *SHARED}
    git("checkout", "-b", "theirs")
    enter(out, 7, "second")
    git("commit", "-am", "second")
    git("checkout", "main")
    out.agents.job.correct("row-5")
    out.agents.audit("team").record({4: None})
    git("commit", "-am", "withdrawn")
    git("merge", "theirs", "-m", "merge")
    assert "first" in committed()
    assert corrected(run(SHORT_TEXTS)) == {7: "second"}
    assert "first" not in committed()
    assert labelled(out) == {7: "second"}


def append(source, to=".nbagents"):
    """Do what a merge does when both sides have changed the same lines."""
    for name in (name for name in SHARED if Path(source, name).exists()):
        with Path(to, name).open("a") as file:
            file.write("\n" + Path(source, name).read_text())


def test_two_people_who_merge_each_others_values_keep_the_same_one():
    enter(run(SHORT_TEXTS))
    enter(run(SHORT_TEXTS, "theirs"), value="second")
    ours = clone()
    for source, store in ("theirs", ".nbagents"), (ours, "theirs"), (".nbagents", "theirs"):
        append(source, store)
        out = run(SHORT_TEXTS, store)
        assert corrected(out) == labelled(out) == {4: "second"}
        assert "first" not in committed(store)


def test_a_table_that_cannot_tell_two_people_apart_takes_neither_ones_value_out():
    nights = [people(["same", "a", "b"]), people(["c", "d", "e", "same"])[::-1][:3]]
    for frame, value in zip(nights, ("first", "second"), strict=True):
        with warnings.catch_warnings(action="ignore"):
            run(frame).agents.job.correct("row-1", team=value)
    with warnings.catch_warnings(action="ignore"):
        assert corrected(run(nights[0][["text"]])) == {0: "second"}
        assert corrected(run(nights[0])) == {0: "first"}


def test_a_rewrite_that_fails_is_finished_by_the_next_read(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    enter(out := run(SHORT_TEXTS))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse)
        with pytest.raises(AgentsError, match="No space"):
            out.agents.job.correct("row-5", team="second")
    assert committed().count("first") == 2
    assert corrected(run(SHORT_TEXTS, clone())) == {4: "second"}
    assert committed("clone").count("first") == 1  # the label


def test_writers_at_the_same_time_lose_nothing():
    state = run(SHORT_TEXTS).agents.job._state

    def correct(rows):
        own = store_in()  # It shares only the files, as another process would.
        for value in "first", "second":
            for row in rows:
                job_corrections.write(state, own, {row: {"team": value}})

    threads = [threading.Thread(target=correct, args=[range(n, 12, 3)]) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert corrected(run(SHORT_TEXTS)) == dict.fromkeys(range(12), "second")
    assert "first" not in committed()


def test_spoiled_lines_stop_no_job():
    enter(run(SHORT_TEXTS))
    lock, note = (next(line for line in lines() if name in line) for name in ("lock", "value"))
    spoiled = [[], 7, {"row": 1}, {"sealed": "x"}, lock | {"shares": 3}, note | {"time": "x"}]
    spoiled += [note | {"note": "a", "sealed": text} for text in ("", "?", note["sealed"][4:])]
    with Path(".nbagents/corrections.jsonl").open("a") as file:
        file.write("\n".join([*map(json.dumps, spoiled), '{"value":NaN}', "<<<<<<< HEAD", '{"no']))
    assert corrected(run(SHORT_TEXTS, clone())) == {4: "first"}


# Releases


def old_digests(store):
    """Return the digests of cells in a release's files. The others are of questions."""
    of_rows = [{n: line.get(n) for n in ("row", "at", "drawn", "sample")} for line in lines(store)]
    return set(re.findall(r"[0-9a-f]{12}", dumps(of_rows)))


@pytest.mark.parametrize(
    ("version", "jobs"), [(1, "pruned"), (1, "absent"), (2, "stored"), (2, "absent")]
)
def test_a_releases_notes_are_sealed_and_reach_a_clone(server, folder, version, jobs):
    shutil.unpack_archive(STORES / f"format-{version}.zip", folder)
    old = old_digests(clone(to="released"))
    if jobs == "absent":
        shutil.rmtree(".nbagents")
        clone("released", ".nbagents")
    elif jobs == "pruned":
        nbagents.prune()
    run(LONG_TEXTS[:1])  # Any job will do.
    assert old
    assert not [one for one in old if one in committed()]
    assert ('"released"' in committed()) == (jobs == "absent")
    clone()
    shutil.rmtree(".nbagents")
    clone("clone", ".nbagents")
    with warnings.catch_warnings(action="ignore"):
        out = released_jobs.label(server.url)
    assert out.id[out.result_corrected.notna()].tolist() == ["007"]
    assert within_reach(released_jobs.TICKETS.text[3:4]) == committed()
    assert out.agents.audit("urgent", n=12).labels.tolist() == [True] * 12
    out.agents.job.correct(out.agents.job.items().item_id[3])
    append("released")
    if version == 2:  # One who has never had the keys.
        shutil.move(".nbagents", "ours")
        clone("ours", ".nbagents")
    with warnings.catch_warnings(action="ignore"):
        assert "result_corrected" not in released_jobs.label(server.url)
    assert '"value"' not in committed()
    assert not [one for one in old if one in committed()]


def released_line(frame, row, **value):
    """Return a correction as format 2 wrote it."""
    question = next(line for line in lines("today") if "value" in line)
    kept = {name: question[name] for name in ("field", "instruction", "prefix", "kind", "classes")}
    return json.dumps({"at": RowIdentities.of_frame(frame, ["text"]).describe(row)} | kept | value)


def test_the_values_that_a_release_had_only_overruled_leave_the_file():
    enter(run(SHORT_TEXTS, "today"))
    history = [
        released_line(SHORT_TEXTS, 0, value="first"),
        released_line(SHORT_TEXTS, 0),
        released_line(SHORT_TEXTS, 1, value="third"),
        released_line(SHORT_TEXTS, 1, value="first"),
        released_line(SHORT_TEXTS, 1, value="third"),
        released_line(SHORT_TEXTS, 2, value="second"),
        released_line(SHORT_TEXTS[::-1].assign(new=1), 9),  # the same row, described otherwise
    ]
    Path("old").mkdir()
    Path("old/corrections.jsonl").write_text("\n".join(history))
    run(LONG_TEXTS[:1], clone("old", ".nbagents"))
    assert "first" not in committed()
    for _ in range(2):
        assert corrected(run(SHORT_TEXTS)) == {1: "third"}
        assert [line["value"] for line in lines() if "value" in line] == ["third"]
        append("old")


def test_a_withdrawal_reaches_the_copy_that_a_colleague_sealed_with_other_rows():
    enter(run(SHORT_TEXTS, "today"))
    Path("old").mkdir()
    Path("old/corrections.jsonl").write_text(released_line(SHORT_TEXTS, 1, value="first"))
    run(SHORT_TEXTS, clone("old", ".nbagents")).agents.job.correct("row-2")
    assert corrected(run(SHORT_TEXTS[:6], clone("old", "theirs"))) == {1: "first"}
    append("theirs")
    assert not corrected(run(SHORT_TEXTS))
    assert "first" not in committed()


def test_a_releases_relabelled_row_keeps_its_earliest_coder():
    about = {"column": "team", "by": ["text"], "id_column": None, "instruction": None, "row": "0"}
    history = [
        about
        | {"at": RowIdentities.of_frame(frame, ["text"]).describe(0), "coder": who, "label": v}
        for frame, who, v in [
            (SHORT_TEXTS, "ann", "first"),
            (SHORT_TEXTS, "ben", "second"),
            (SHORT_TEXTS.assign(new=1), "ann", "third"),
        ]
    ]
    out = run(SHORT_TEXTS.assign(new=1))
    Path(".nbagents/labels.jsonl").write_text("\n".join(map(json.dumps, history)))
    assert labelled(out) == labelled(out) == {0: "third"}
    assert "first" not in committed()


def test_a_full_disk_costs_a_releases_correction_nothing(folder, monkeypatch):
    shutil.unpack_archive(STORES / "format-1.zip", folder)
    opened, jobs = Path.open, len([*folder.glob(".nbagents/*.duckdb")])

    def open_if_room(path, mode="r", *arguments, **options):
        if mode in ("ab", "wb") and len([*folder.glob(".nbagents/*.duckdb")]) == jobs:
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_if_room)
        nbagents.prune()
    assert ('"released"' in committed(), '"value":"other"' in committed()) == (False, True)


# Erasing


@pytest.mark.parametrize(
    ("frame", "with_job"),
    [(TWINS, True), (TWINS, False), (LONG_TEXTS, False), (TWINS[["text"]], False)],
)
def test_erasing_a_row_leaves_the_notes_of_its_twin(frame, with_job):
    out = run(frame)
    for row, value in (4, "first"), (7, "second"):
        enter(out, row, value)
    before, store = clone(), store_in()
    jobs = [(out.agents.job._state, [4])] * with_job
    assert job_corrections.erase_notes(store, frame[4:5], jobs) == {"corrections": 1, "labels": 1}
    assert "first" not in committed()
    append(before)
    assert corrected(run(frame)) == labelled(out) == {7: "second"}


def test_erasing_finds_the_notes_on_an_earlier_text_and_those_of_a_release(folder):
    enter(run(LONG_TEXTS, id_column="ssn"))
    edited = LONG_TEXTS.assign(text="edited")
    with pytest.warns(AgentsWarning, match="has changed"):
        jobs = [(run(edited, id_column="ssn").agents.job._state, [4])]
    store = store_in()
    assert job_corrections.erase_notes(store, edited[4:5], jobs) == {"corrections": 1, "labels": 1}
    for version in 1, 2:
        shutil.unpack_archive(STORES / f"format-{version}.zip", folder / str(version))
        store = store_in(clone(f"{version}/.nbagents", f"clone {version}"))
        counts = job_corrections.erase_notes(store, released_jobs.TICKETS[3:4], [])
        assert counts == {"corrections": 1, "labels": 1}
        assert committed(store.folder).count('"label":true') == 11


# Tables that are read in batches


def batches(frame, size=5):
    return lambda: (frame[start : start + size] for start in range(0, len(frame), size))


@pytest.mark.parametrize("seed", [0, 1, 2, 5])
def test_batches_place_corrections_as_the_whole_table_does(seed):
    draw, store = random.Random(seed), store_in()
    frame = people([draw.choice(["same", "same", LONG, f"text {n}"]) for n in range(40)])
    frame = frame.assign(kind=draw.choices("ab", k=40))[["text", "kind", "ssn"][: seed % 3 + 1]]
    id_column = "ssn" if seed == 5 else None
    for step in range(4):
        with warnings.catch_warnings(action="ignore"):
            job = run(frame, id_column=id_column).agents.job
        state, table = job._state, (batches(frame), id_column)
        whole = job_corrections.read(state, store).own
        parts = job_corrections.of_batches(state.info, store, *table).own
        assert (parts.by_row, len(parts.unplaced)) == (whole.by_row, len(whole.unplaced))
        rows = draw.sample(range(len(frame)), 3)
        ours = BatchedRows(state.info, *table).describe(rows[:1], ["text"])[rows[0]]
        theirs = RowIdentities.of_job(state).describe(rows[0])
        assert ours | {"equal": ours["equal"] > 1} == theirs | {"equal": theirs["equal"] > 1}
        values = {row: {"team": "first"} for row in rows[1:]}
        job_corrections.write_in_batches(state.info, store, *table, values, str)
        job.correct(state.items.ids[rows[0]], team="second")
        assert job.to_frame().team[rows].tolist() == ["second", "first", "first"]
        frame = [
            pd.concat([frame, frame[:3].assign(text="new")]),
            frame.assign(text=frame.text.mask(frame.index == rows[2], "edited")).drop(rows[1]),
            frame.sample(frac=1, random_state=seed),
            frame,
        ][step].reset_index(drop=True)


def test_batches_notice_a_file_that_has_changed():
    frame = pd.DataFrame({"text": ["a.txt", "b.txt"]})
    for name in frame.text:
        Path(name).write_text(name)
    job = run(frame, attachments="text").agents.job
    job.correct(pd.DataFrame({"team": "first"}, ["row-1", "row-2"]))
    Path("a.txt").write_text("changed")
    found = job_corrections.of_batches(job._state.info, store_in(), batches(frame, 1), None).own
    assert (found.by_row, len(found.unplaced)) == ({1: {"team": "first"}}, 1)


def test_batches_are_not_read_for_the_notes_of_another_question():
    enter(run(SHORT_TEXTS))
    info = run(SHORT_TEXTS, prefix="v2_").agents.job._state.info
    store = store_in()
    assert not job_corrections.of_batches(info, store, pytest.fail, None).own.by_row
