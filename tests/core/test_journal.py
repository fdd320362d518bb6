"""Seeded properties of the journal: any order, any repetition and any damage leave the intact entries."""

import json
import os
import random
from types import SimpleNamespace

import pytest

from drmaa2py import JobState, TerminationReason
from drmaa2py._store import ended_jobs, journal, keys, sessions, writers
from drmaa2py._store.entries import intent as intent_entry
from drmaa2py._store.journal import Journal, encode
from drmaa2py._store.session_table import SessionTable

SCHEDULER = SimpleNamespace(host=SimpleNamespace(is_remote=False))


@pytest.fixture
def stored(tmp_path):
    return sessions.create(str(tmp_path), "s", kind="job", contact="c", url="c", job_dir=str(tmp_path))


def history(rng):
    """The entries of a made-up session, and what they should add up to."""
    entries, expected = [], {}
    for serial in range(rng.randint(1, 12)):
        token, count = f"{serial:018x}", rng.randint(1, 6)
        intent = {"at": 1.0, "writer": "w", "serial": serial, "count": count, "templates": [{}]}
        entries.append({"op": "intent", "token": token, **intent})
        cut = rng.randint(1, count)
        for first, size in [(0, cut), (cut, count - cut)][: 1 + (cut < count)]:
            entries.append(
                {"op": "placed", "token": token, "first": first, "count": size, "id": f"{serial}-{first}"}
            )
        gone = rng.random() < 0.2
        for n in range(count):
            state, reason = rng.choice([None, JobState.DONE, JobState.FAILED]), None
            for at in range(rng.randint(0, 2)):
                reason = rng.choice([None, TerminationReason.CANCELLED])
                name = reason and reason.name
                entries.append(
                    {"op": "cancel", "token": token, "tasks": [[n, n + 1]], "at": at, "reason": name}
                )
            if state:
                entries.append({"op": "ended", "token": token, "n": n, "state": state.name, "info": {}})
            if state and rng.random() < 0.2:
                entries.append({"op": "reaped", "token": token, "tasks": [[n, n + 1]], "state": state.name})
            elif not gone:
                expected[token, n] = (state, reason)
        if gone:
            entries.append({"op": "gone", "token": token, "at": 1e12, "abandoned": False})
    return entries, expected


def contents(table):
    table.refresh()
    return {
        (task.submission.intent.token, task.n): (
            task.status.state,
            task.status.cancel and task.status.cancel.reason,
        )
        for task in table.jobs()
    }


@pytest.mark.parametrize("seed", range(40))
def test_order_repetition_and_snapshots_change_nothing(stored, seed):
    rng = random.Random(seed)
    entries, expected = history(rng)
    entries += rng.choices(entries, k=5)
    rng.shuffle(entries)
    journals = [Journal(f"{stored.folder}/log") for _ in range(3)]
    reader = SessionTable(SCHEDULER, stored)
    for entry in entries:
        rng.choice(journals).append([encode(entry)])
        step = rng.random()
        if step < 0.1:
            rng.choice(journals).close()
        elif step < 0.15:
            SessionTable(SCHEDULER, stored).compact(force=True)
        elif step < 0.3:
            reader.refresh()
    assert contents(reader) == contents(SessionTable(SCHEDULER, stored)) == expected
    assert reader.unfinished == sum(state is None for state, _ in expected.values())


@pytest.mark.parametrize("seed", range(40))
def test_damage_costs_only_the_damaged_submission(stored, seed):
    rng = random.Random(seed)
    entries, expected = history(rng)
    victim = rng.choice(entries)
    line = encode(victim).encode()
    cut = rng.randrange(len(line))
    wrong_type = encode({**victim, rng.choice(list(victim)): rng.choice([None, [], "x", -1])}).encode()
    damaged = rng.choice(
        [line[:cut], line[:cut] + rng.randbytes(5) + line[cut:], b"\0" * 9, b"[]", wrong_type]
    )
    lines = [damaged if entry is victim else encode(entry).encode() for entry in entries]
    with open(f"{stored.folder}/log/0000000001.w-1.a.open", "wb") as file:
        file.write(b"\n".join(lines) + b'\n{"op":"gone","tok')

    def others(tasks):
        return {key: value for key, value in tasks.items() if key[0] != victim["token"]}

    assert others(contents(SessionTable(SCHEDULER, stored))) == others(expected)


def test_a_line_is_read_once_it_is_whole(tmp_path):
    reader, path = Journal(str(tmp_path)), tmp_path / "0000000001.w-1.a.open"
    path.write_text('{"op":"x","tok')
    assert list(reader.read()) == []
    path.write_text('{"op":"x","token":"t"}\n')
    assert [entry for entry, _ in reader.read()] == [{"op": "x", "token": "t"}]
    assert list(reader.read()) == []


def test_many_short_lived_writers_leave_few_files(stored):
    entries, expected = [], {}
    for serial in range(200):
        token = f"{serial:018x}"
        intent = {"at": 1.0, "writer": "w", "serial": serial, "count": 1, "templates": [{}]}
        entries = [{"op": "intent", **intent}, {"op": "placed", "first": 0, "count": 1, "id": str(serial)}]
        (table := SessionTable(SCHEDULER, stored)).write([{**entry, "token": token} for entry in entries])
        table.close()
        expected[token, 0] = (None, None)
    assert len(os.listdir(f"{stored.folder}/log")) <= 32
    assert contents(SessionTable(SCHEDULER, stored)) == expected


def test_a_newer_format_is_refused(stored, tmp_path):
    with open(f"{stored.folder}/session.json", "w") as file:
        json.dump({"format": sessions.FORMAT + 1, "novelty": 1}, file)
    with pytest.raises(RuntimeError, match="upgrade drmaa2py"):
        sessions.require(str(tmp_path), "s")


def test_of_two_who_saw_the_same_holder_one_gets_the_key(tmp_path):
    for turn in range(70):
        mine, yours = keys.holder(str(tmp_path), "k/\udcff"), keys.holder(str(tmp_path), "k/\udcff")
        assert mine.token is None
        assert (mine.pass_to(f"a{turn}", 3), yours.pass_to(f"b{turn}", 0)) == (True, False)
        holder = keys.holder(str(tmp_path), "k/\udcff")
        assert (holder.token, holder.n) == (f"a{turn}", 3)
        holder.release()


def test_a_reaped_success_counts_whichever_entry_is_read_first(stored):
    intent = {"op": "intent", "at": 1.0, "writer": "w", "serial": 0, "count": 2, "templates": [{}]}
    entries = [
        intent,
        {"op": "placed", "first": 0, "count": 2, "id": "1"},
        {"op": "reaped", "tasks": [[0, 1]], "state": "DONE"},
        *({"op": "ended", "n": n, "state": "DONE", "info": {}} for n in (0, 1)),
    ]
    Journal(f"{stored.folder}/log").append([encode({**entry, "token": "t"}) for entry in entries])
    (table := SessionTable(SCHEDULER, stored)).refresh()
    assert table.submissions["t"].succeeded == 2


def test_an_earlier_program_with_this_process_id_is_dead():
    machine, pid, _ = writers.this_writer().split("-")
    assert not writers.is_dead(writers.this_writer())
    assert writers.is_dead(f"{machine}-{pid}-earlier")
    assert not writers.is_dead(f"elsewhere-{pid}-earlier")


def single_jobs(rng):
    """Entries as the library writes them, with what may set a single job apart from the usual one."""
    for serial in range(60):
        token, state = f"{serial:018x}", rng.choice(["DONE", "DONE", "FAILED", "UNDETERMINED"])
        template = {"remote_command": "x", "args": [f'{serial},"directory":"","home":""}}']}
        intent = {
            "at": rng.random(),
            "writer": "w-1-a",
            "serial": serial,
            "count": 1,
            "templates": [template],
        }
        key = rng.choice(["k", f"k{serial}", 'a"\udcff'])
        extra = rng.choice(
            [{}, {}, {"keys": [key]}, {"scripted": False}, {"staged": True}, {"indices": [3, 1]}]
        )
        placed = rng.choice([{"name": "x", "accepted": [1.0, 2.0]}, {"cluster": "c"}, {"doomed": {}}])
        further = [
            {"op": "usage", "n": 0, "info": {"slots": 2}},
            {"op": "run", "n": 0, "run": 2, "waits": False, "id": f"r{serial}"},
            {"op": "gone", "at": 1e12, "abandoned": False},
            {"op": "pinned"},
        ]
        entries = [
            {"op": "intent", **intent, "directory": "/d", "home": "/h", **extra},
            {"op": "placed", "first": 0, "count": 1, "id": str(serial % 50), **placed},
            {"op": "ended", "n": 0, "state": state, "at": 5, "info": {"exit_status": serial}},
        ][: 2 if "doomed" in placed else rng.choice([1, 2, 3, 3, 3, 3])]
        entries += rng.sample(further + entries, rng.randint(0, 2))
        if rng.random() < 0.3 and 10 <= serial < 50:  # the others share ids, whose order counts
            rng.shuffle(entries)
        yield from ({"op": entry["op"], "token": token} | entry for entry in entries)


def everything_in(table):
    table.refresh()
    jobs = [
        (
            job.job_id,
            intent_entry(job.submission),
            job.native.handle,
            job.native.identity,
            job.submission.keeps_records,
            job.status.state,
            job.status.usage,
            job.status.parsed_summary()["info"],
            job.submission.succeeded,
            job.submission.failed,
            job.submission.unfinished,
        )
        for job in table.jobs()
    ]
    ids = {job_id: [each.handle.tag for each in same] for job_id, same in table.by_id.items()}
    keyed = {
        key: holder.intent.token
        for key, (holder, _) in table.keyed.items()
        if key.startswith("k") and key != "k"
    }
    return jobs, ids, keyed, list(table.pending), len(table.live), table.unfinished, table.next_serial


@pytest.mark.parametrize("seed", range(20))
def test_the_short_cut_for_ended_jobs_gives_the_same_table(stored, seed, monkeypatch, caplog):
    entries = list(single_jobs(random.Random(seed)))
    Journal(f"{stored.folder}/log").append([encode(entry) for entry in entries])
    quickly = everything_in(table := SessionTable(SCHEDULER, stored))
    assert any(isinstance(each, ended_jobs._Submission) for each in table.submissions.values())
    monkeypatch.setattr(ended_jobs, "_FEW", len(entries) + 1)
    assert quickly == everything_in(SessionTable(SCHEDULER, stored))
    assert not caplog.records


def test_full_files_are_not_merged_again_and_merging_keeps_the_order(stored, monkeypatch):
    monkeypatch.setattr(journal, "_MAX_FILE_SIZE", 200)
    writer, tokens = Journal(folder := f"{stored.folder}/log"), [str(n) for n in range(300)]
    for token in tokens[:250]:
        writer.append([encode({"op": "x", "token": token})])
    writer.close()
    assert len(os.listdir(folder)) > 32
    assert not writer.compact(lambda *_: True)
    for token in tokens[250:]:
        writer.append([encode({"op": "x", "token": token})])
        writer.close()
    assert writer.compact(lambda *_: True)
    assert [entry["token"] for entry, _ in Journal(folder).read()] == tokens
    assert len(os.listdir(folder)) <= 60
