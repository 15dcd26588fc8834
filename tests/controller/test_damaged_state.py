"""State files that are cut or damaged, and the write-ahead log that the first release leaves."""

import contextlib
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

from wiresum import InputError
from wiresum.controller.core.snapshots import SavedFabric
from wiresum.controller.store.state_file import StateFile

SAMPLE = Path(__file__).with_name("state-version-1.db")
FRAME_BYTES = 24 + 4096


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def names(path):
    with contextlib.closing(StateFile(path)) as file:
        return [job.name for job in file.jobs]


@pytest.fixture
def folders(tmp_path):
    """Where a controller runs, and where its files are copied as a kill would leave them."""
    for name in ("running", "killed"):
        (tmp_path / name).mkdir()
    return tmp_path / "running", tmp_path / "killed"


@pytest.fixture
def logged(folders):
    """A file whose jobs are named `third`, which only the log beside it knows."""
    running, killed = folders
    shutil.copy(SAMPLE, running / "s")
    with contextlib.closing(sqlite3.connect(running / "s", isolation_level=None)) as database:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("PRAGMA journal_mode = WAL")
        for count, name in enumerate(["first", "second", "third"]):
            with database:
                database.execute("BEGIN")
                database.execute(
                    "UPDATE jobs SET document = json_set(document, '$.name', ?)", [name]
                )
                database.execute(
                    "UPDATE fabric SET document = json_set(document, '$.epoch_count', ?)", [count]
                )
        shutil.copytree(running, killed, dirs_exist_ok=True)
    return killed / "s"


def test_a_log_is_taken_in(logged):
    assert names(logged) == ["third"] * 2
    assert list(contents(logged.parent)) == ["s"]
    assert names(logged) == ["third"] * 2


def cut(length):
    return lambda data: data[:length]


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "survivor"),
    [
        pytest.param(cut(-1), "second", id="last byte"),
        pytest.param(cut(-FRAME_BYTES), "second", id="last frame"),
        pytest.param(cut(-2 * FRAME_BYTES - 99), "first", id="two changes"),
        pytest.param(cut(20), "a", id="header"),
        pytest.param(flip(17), "a", id="salt"),
        pytest.param(flip(32 + 2 * FRAME_BYTES + 99), "first", id="page"),
        pytest.param(flip(32 + 2 * FRAME_BYTES + 9), "first", id="frame's salt"),
    ],
)
def test_a_damaged_log_is_refused_with_advice_that_works(logged, damage, survivor):
    log = logged.with_name("s-wal")
    log.write_bytes(damage(log.read_bytes()))
    before = contents(logged.parent)
    with pytest.raises(InputError, match="s-wal is damaged or cut") as refusal:
        StateFile(logged)
    assert contents(logged.parent) == before
    length = int(re.search(r"first (\d+) bytes", str(refusal.value))[1])
    log.write_bytes(log.read_bytes()[:length])
    assert names(logged)[0] == survivor


@pytest.mark.parametrize("length", [0, 1, 100, 5000, -1])
def test_a_cut_file_is_refused_and_its_log_is_kept(logged, length):
    logged.write_bytes(logged.read_bytes()[:length])
    before = contents(logged.parent)
    with pytest.raises(InputError, match="is damaged"):
        StateFile(logged)
    assert contents(logged.parent) == before


def test_the_log_of_a_missing_file_is_set_aside(logged):
    log = logged.with_name("s-wal").read_bytes()
    logged.unlink()
    assert names(logged) == []
    assert log in contents(logged.parent).values()


@pytest.fixture
def killed(folders):
    running, killed = folders
    with contextlib.closing(StateFile(Path(shutil.copy(SAMPLE, running / "s")))) as file:
        file.write(SavedFabric(7), [], [])
        shutil.copytree(running, killed, dirs_exist_ok=True)
    return killed / "s"


def test_all_that_is_stored_lies_in_the_file_itself(killed, tmp_path):
    with contextlib.closing(StateFile(Path(shutil.copy(killed, tmp_path)))) as file:
        assert (file.fabric.epoch_count, len(file.jobs)) == (7, 2)


@pytest.mark.parametrize("length", [0, 1, 4096, 8192, -4096, -1])
def test_a_file_that_was_cut_after_a_kill_is_refused(killed, length):
    killed.write_bytes(cut_short := killed.read_bytes()[:length])
    with pytest.raises(InputError, match="is damaged"):
        StateFile(killed)
    assert killed.read_bytes() == cut_short


def test_an_empty_file_with_nothing_beside_it_is_new_and_says_so(tmp_path, caplog):
    (tmp_path / "s").touch()
    assert names(tmp_path / "s") == []
    assert "is empty" in caplog.text
