"""The controller's SQLite file. Each row is an event, or a class of `snapshots`, as JSON.

It has a rollback journal, so all that is stored lies in the one file, whose length SQLite knows.
Earlier controllers kept a write-ahead log beside it, which is taken in on opening.
"""

import contextlib
import fcntl
import logging
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from wiresum import ControllerError, InputError
from wiresum.common.files import printable
from wiresum.controller.core.events import EVENTS_KEPT
from wiresum.controller.core.receipts import check_saved_job
from wiresum.controller.core.snapshots import SavedFabric, SavedJob
from wiresum.controller.placement.trees import Tree
from wiresum.controller.reports import Event
from wiresum.controller.store import write_ahead_log

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"wsum")
# A killed controller keeps its lock until the kernel has finished with it.
_LOCK_SECONDS = 1.0
# A table that is added here needs no new version, unless older controllers must not ignore it.
_TABLES = (
    "fabric (id INTEGER PRIMARY KEY CHECK (id = 1), document TEXT NOT NULL)",
    "jobs (epoch INTEGER PRIMARY KEY, document TEXT NOT NULL)",
    "events (number INTEGER PRIMARY KEY, document TEXT NOT NULL)",
)
_FABRIC = TypeAdapter(SavedFabric)
_JOB = TypeAdapter(SavedJob)
_EVENT = TypeAdapter(Event)
_SMALLEST_PAGE = 512

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class StateFile:
    """Locked until `close`. `fabric`, `jobs` and `events` are what it held when it was opened."""

    def __init__(self, path: Path | None) -> None:
        """None keeps nothing. A file that is refused is left as it was."""
        self._path = path
        with self._refusals():
            if path is not None:
                self._inspect(path := path.resolve())
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch(mode=0o600)
            self._open(path)

    def write(
        self,
        fabric: SavedFabric,
        jobs: Iterable[SavedJob],
        ended: Iterable[int],
        events: Iterable[Event] = (),
    ) -> None:
        """Forgets the `ended` epochs, and then stores what it is given: all of that or none."""
        try:
            with self._transaction():
                self._database.execute(
                    "REPLACE INTO fabric VALUES (1, ?)", [_FABRIC.dump_json(fabric).decode()]
                )
                self._database.executemany("DELETE FROM jobs WHERE epoch = ?", zip(ended))
                self._database.executemany(
                    "REPLACE INTO jobs VALUES (?, ?)",
                    [(job.epoch, _JOB.dump_json(job).decode()) for job in jobs],
                )
                for event in events:
                    document = _EVENT.dump_json(event).decode()
                    self._database.execute(
                        "REPLACE INTO events VALUES (?, ?)", [event.number, document]
                    )
                    self._database.execute(
                        "DELETE FROM events WHERE number = ?", [event.number - EVENTS_KEPT]
                    )
        except sqlite3.Error as error:
            raise ControllerError(f"the controller cannot write {self._path}: {error}") from None

    def close(self) -> None:
        self._database.close()

    def _inspect(self, path: Path) -> None:
        """SQLite takes an empty file for new, and overwrites the log of a file that it opens."""
        log, journal = (path.with_name(f"{path.name}-{kind}") for kind in ("wal", "journal"))
        if not path.exists():
            if _size(log):
                kept = log.rename(f"{log}.{time.time_ns()}")
                _log.warning("%s is missing, so its log is of no use: it is now %s", path, kept)
        elif not _size(path) and not _size(log) and not _size(journal):
            _log.warning("%s is empty: the controller starts with no jobs", path)
        elif _size(path) < _SMALLEST_PAGE and path.is_file():
            raise self._damaged(f"it has only {_size(path)} bytes")
        elif _size(log):
            self._inspect_log(path, log)

    def _inspect_log(self, path: Path, log: Path) -> None:
        with path.open("rb") as file, log.open("rb") as frames:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise self._busy() from None
            if (length := write_ahead_log.damaged_from(frames)) is not None:
                raise InputError(
                    f"the state file's log {log} is damaged or cut after its first {length} bytes: "
                    f"truncate it to that length to go on without the changes that followed"
                )
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(log, folder)
            self._open(Path(shutil.copy(path, folder)))
            self.close()

    def _open(self, path: Path | None) -> None:
        with contextlib.ExitStack() as on_failure:
            self._database = sqlite3.connect(
                path or ":memory:", timeout=_LOCK_SECONDS, isolation_level=None
            )
            on_failure.callback(self.close)
            self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
            with self._transaction():
                # SQLite itself notices only whole pages that are missing.
                if path and _size(path) % self._database.execute("PRAGMA page_size").fetchone()[0]:
                    raise self._damaged("it ends in the middle of a page")
                self._prepare()
                self._read_records()
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA journal_mode = DELETE")
            with self._transaction():  # Leaving a write-ahead log lets go of the lock.
                on_failure.pop_all()
        self.jobs.sort(key=lambda job: job.created)

    def _prepare(self) -> None:
        if not self._value("SELECT count(*) FROM sqlite_master"):
            self._database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise InputError(f"{self._path} is another program's database, not a state file")
        if (version := self._value("PRAGMA user_version")) != FORMAT_VERSION:
            raise InputError(
                f"{self._path} has format {version}, and this wiresum reads {FORMAT_VERSION}: "
                "upgrade wiresum, or give another --state"
            )
        if self._value("PRAGMA quick_check(1)") != "ok":
            raise self._damaged("it fails SQLite's integrity check")
        for table in _TABLES:
            self._database.execute(f"CREATE TABLE IF NOT EXISTS {table}")

    def _value(self, query: str) -> object:
        return self._database.execute(query).fetchone()[0]

    def _read_records(self) -> None:
        """SQLite has no checksums, so a record that parses may still be damaged."""
        try:
            self.fabric = next(iter(self._read("fabric", _FABRIC).values()), SavedFabric())
            jobs, events = self._read("jobs", _JOB), self._read("events", _EVENT)
            self.jobs, self.events = list(jobs.values()), list(events.values())
            keys = [job.epoch for job in self.jobs] + [event.number for event in self.events]
            if keys != [*jobs, *events]:
                raise ValueError("a record is in another's row")
            for job in self.jobs:
                check_saved_job(job)
                for tree in job.forest.trees if job.forest else ():
                    _check_tree(tree)
        except ValueError:
            raise self._damaged("a record in it cannot be read") from None

    def _read(self, table: str, form: TypeAdapter[_T]) -> dict[int, _T]:
        rows = self._database.execute(f"SELECT rowid, document FROM {table} ORDER BY rowid")
        return {key: form.validate_json(document) for key, document in rows}

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._database.execute("BEGIN EXCLUSIVE")
        with self._database:
            yield

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot open the state file {self._path}: {error.strerror}") from None
        except UnicodeDecodeError:  # SQLite's complaint quotes the damaged bytes.
            raise self._damaged("its list of tables cannot be read") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise self._busy() from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self._damaged(printable(str(error).partition("\n")[0][:100])) from None
            raise InputError(f"cannot open the state file {self._path}: {error}") from None

    def _busy(self) -> InputError:
        return InputError(f"another controller is using {self._path}")

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"the state file {self._path} is damaged ({cause}): move it away to start afresh, "
            "and ranks that are running will restore their jobs"
        )


def _check_tree(tree: Tree) -> None:
    """Whether it agrees with itself. The plane compares it with the cabling."""
    due: dict[str, str | None] = {next(iter(tree)): None}  # each with its parent
    for switch, node in tree.items():
        below = set(node.ranks).union(*(tree[c].below for c in node.children if c in tree))
        is_linked = (node.parent is None) == (node.up_port is None)
        expected = switch, due.pop(switch, ""), below
        if not is_linked or (node.switch, node.parent, node.below) != expected:
            raise ValueError("a node is out of place")
        due |= dict.fromkeys(node.children, switch)
    if due:
        raise ValueError("a node is missing")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
