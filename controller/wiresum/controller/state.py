"""The controller's SQLite file. Each row is an event, or a class of `snapshots`, as JSON."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from wiresum import ControllerError, InputError
from wiresum.controller.events import EVENTS_KEPT
from wiresum.controller.reports import Event
from wiresum.controller.snapshots import SavedFabric, SavedJob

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


class StateFile:
    """Locked until `close`. `fabric`, `jobs` and `events` are what it held when it was opened."""

    def __init__(self, path: Path | None) -> None:
        """None keeps nothing. A file that is refused is left as it was."""
        self._path = path
        with self._refusals(), contextlib.ExitStack() as on_failure:
            self._database = sqlite3.connect(
                _create(path) if path else ":memory:", timeout=_LOCK_SECONDS, isolation_level=None
            )
            on_failure.callback(self.close)
            self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
            with self._transaction():
                self._prepare()
                self.fabric = next(map(_FABRIC.validate_json, self._read("fabric")), SavedFabric())
                self.jobs = list(map(_JOB.validate_json, self._read("jobs")))
                self.events = list(map(_EVENT.validate_json, self._read("events")))
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            on_failure.pop_all()
        self.jobs.sort(key=lambda job: job.created)

    def write(
        self,
        fabric: SavedFabric,
        jobs: Iterable[SavedJob],
        ended: Iterable[int],
        events: Iterable[Event] = (),
    ) -> None:
        """Stores what it is given, and forgets the `ended` epochs: all of that or none."""
        try:
            with self._transaction():
                self._database.execute(
                    "REPLACE INTO fabric VALUES (1, ?)", [_FABRIC.dump_json(fabric).decode()]
                )
                self._database.executemany(
                    "REPLACE INTO jobs VALUES (?, ?)",
                    [(job.epoch, _JOB.dump_json(job).decode()) for job in jobs],
                )
                self._database.executemany("DELETE FROM jobs WHERE epoch = ?", zip(ended))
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

    def _read(self, table: str) -> list[str]:
        return [
            row[0] for row in self._database.execute(f"SELECT document FROM {table} ORDER BY rowid")
        ]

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
        except ValidationError:
            raise self._damaged("a record in it cannot be read") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise InputError(f"another controller is using {self._path}") from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self._damaged(str(error).partition("\n")[0][:100]) from None
            raise InputError(f"cannot open the state file {self._path}: {error}") from None

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"the state file {self._path} is damaged ({cause}): move it away to start afresh, "
            "which ends the jobs that are running"
        )


def _create(path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    return path.absolute()
