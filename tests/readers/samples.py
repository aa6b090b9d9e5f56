"""A sample file for each reader, and a way to read a changed one."""

from pathlib import Path

import numpy as np

from tests.readers.made_up import READERS, TASKS_FLOW, flow

SAMPLES = {kind: reader.make(2) for kind, reader in READERS.items()}
HEADER = "period,approach,movement,vehicles\n"
FOLDER = Path("mes données")


def read(kind, content):
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / TASKS_FLOW).write_text(flow(8))
    (path := FOLDER / "à lire").write_bytes(content if isinstance(content, bytes) else content.encode())
    return READERS[kind].read(path)


def changed(kind, old, new):
    assert old in SAMPLES[kind]
    return SAMPLES[kind].replace(old, new, 1)


def assert_reads_like_the_sample(kind, content):
    np.testing.assert_equal(read(kind, content), read(kind, SAMPLES[kind]))
