"""A fabric's private directory, and the record in it by which other processes find the fabric."""

import json
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from wiresum import InputError
from wiresum.testbed.processes.supervisor import ProcessId

_VERSION = 1
_SOCKET = "controller.sock"


@dataclass(frozen=True, kw_only=True)
class Record:
    """The contents of fabric.json. `lasting` says that the fabric is persistent."""

    owner: ProcessId
    lasting: bool
    fabric: str
    switch: str
    host_namespaces: dict[str, int]
    """For each host under Mininet, a process in its namespaces."""
    switch_namespace: int | None


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @classmethod
    def create(cls) -> Self:
        return cls(Path(tempfile.mkdtemp(prefix=_prefix(), dir=_parent())))

    @classmethod
    def all(cls) -> Iterator[Self]:
        return (cls(path) for path in sorted(_parent().glob(_prefix() + "*")) if _is_ours(path))

    @classmethod
    def of(cls, controller: str) -> Self | None:
        """This user's directory that holds the controller's socket, if there is one."""
        socket = Path(re.sub("^unix:(//)?", "", controller))
        named = socket.name == _SOCKET and socket.parent.name.startswith(_prefix())
        return cls(socket.parent) if named and _is_ours(socket.parent) else None

    @property
    def controller(self) -> str:
        return f"unix:{self.path / _SOCKET}"

    @property
    def topology(self) -> Path:
        return self.path / "topology.yaml"

    def write_record(self, record: Record) -> None:
        draft = self.path / "fabric.json.new"
        draft.write_text(json.dumps({"version": _VERSION, **asdict(record)}))
        draft.replace(self.path / "fabric.json")

    def read_record(self) -> Record | None:
        """None unless the fabric became ready."""
        path = self.path / "fabric.json"
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["version"]) == _VERSION:
                return TypeAdapter(Record).validate_python(fields)
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError(f"{path} is damaged") from None
        raise InputError(
            f"{path} has format {version!r:.40}: use the wiresum that started that fabric"
        )


def _prefix() -> str:
    return f"wiresum-{os.geteuid()}-"


def _parent() -> Path:
    """The temporary directory, unless sockets in it would not fit an address."""
    temporary = tempfile.gettempdir()
    return Path(temporary if re.fullmatch(r"[\w/.-]{1,60}", temporary, re.ASCII) else "/tmp")


def _is_ours(path: Path) -> bool:
    """Whether only this user can write there. A record names processes that we will signal."""
    try:
        status = path.lstat()
    except OSError:
        return False
    private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
    return private and stat.S_ISDIR(status.st_mode)
