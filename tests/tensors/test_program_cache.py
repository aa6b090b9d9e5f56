"""The cache of compiled programs."""

import os
from pathlib import Path

import pytest

from tests.support import start_python
from tfrl.support import compilation_cache
from tfrl.support.compilation_cache import ProgramCache
from tfrl.testing.contract import differing, final_arrays

TRAIN = "-m tfrl.train --steps 256 --set num_envs=4 --set rollout_steps=32 --set eval_episodes=2 --set hidden=[8]"


def test_later_runs_compile_nothing_whatever_their_seed_and_damage_costs_only_time(tmp_path):
    store = tmp_path / 'my "cache" é' / "programs"

    def train(name, seed):
        process = start_python(*TRAIN.split(), "--seed", seed, "--out", name, TFRL_CACHE=str(store.parent))
        assert process.communicate(timeout=300) and process.returncode == 0
        return {entry.name: entry.stat().st_mtime_ns for entry in store.iterdir()}

    entries = train("cold", 1)
    assert len(entries) >= 4 and store.stat().st_mode & 0o777 == 0o700
    assert train("other", 2) == entries

    cut, flipped, *_ = (store / name for name in entries)
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:-2000] + bytes(2000))
    mended = train("damaged", 1)
    assert len(mended) == len(entries) and len(mended.items() & entries.items()) == len(entries) - 2
    assert differing(final_arrays("cold"), final_arrays("damaged")) == []


def with_entry(store, machine, name, size=10):
    cache = ProgramCache(store, machine)
    (cache.own / name).write_bytes(bytes(size))
    cache.close()


def offered(store, machine):
    cache = ProgramCache(store, machine)
    names = sorted(entry.name for entry in cache.own.glob("*.pb"))
    cache.close()
    return names


def test_another_machines_programs_are_not_offered():
    with_entry(Path("store"), "ours", "a.pb")
    assert offered(Path("store"), "ours") == ["a.pb"] and offered(Path("store"), "theirs") == []


def test_other_flags_make_another_machine(monkeypatch):
    usual = compilation_cache._machine()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    assert compilation_cache._machine() != usual


def test_the_oldest_entries_make_room(monkeypatch):
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 25)
    for age, name in enumerate("abc"):
        with_entry(Path("store"), "ours", f"{name}.pb")
        os.utime(next(Path("store").glob(f"*.{name}.pb")), (age, age))
    assert offered(Path("store"), "ours") == ["b.pb", "c.pb"]


def test_a_folder_that_others_could_write_to_is_not_used():
    with_entry(Path("store"), "ours", "a.pb")
    Path("store").chmod(0o777)
    with pytest.raises(PermissionError, match="other users"):
        ProgramCache(Path("store"), "ours")


def test_a_killed_processs_folder_is_removed_and_a_live_ones_is_not():
    live = ProgramCache(Path("store"), "ours")
    (dead := Path("store/process-dead")).mkdir()
    for folder in (live.own, dead):
        os.utime(folder, (0, 0))
    offered(Path("store"), "ours")
    assert live.own.exists() and not dead.exists()
