"""What every reader of a user's file shares: the limits, the decoding and the rules for names."""

import json
import os
import re
from typing import Any, TypeAlias

from wiresum._errors import InputError
from wiresum.common.memory import available_memory

MAX_FILE_BYTES = 16 << 20
MAX_PLAN_BYTES = 1 << 30
"""Plans are written by a program, at about 100 bytes a transfer, and outgrow any typed file."""
MAX_DEPTH = 16
MAX_VALUES = 1_000_000
MAX_NAME_LENGTH = 200

FilePath: TypeAlias = str | os.PathLike[str]

_MEMORY_PER_PLAN_BYTE = 16
_READ_BYTES = 1 << 20
# Python does not call these printable, but some scripts and emoji are spelt with them.
_SPACES_AND_JOINERS = re.compile("[\u00a0\u2000-\u200a\u200c\u200d\u202f\u3000]")
_NODE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def read_bytes(path: FilePath, label: str = "") -> bytes:
    """A whole file or pipe. Errors call it `label`, if its path must not be shown."""
    return _read(path, label or os.fspath(path), MAX_FILE_BYTES)


def read_plan_bytes(path: FilePath) -> bytes:
    """As `read_bytes`, with the limit for plans, or less where memory is short."""
    room = available_memory() / _MEMORY_PER_PLAN_BYTE
    if room >= MAX_PLAN_BYTES:
        return _read(path, os.fspath(path), MAX_PLAN_BYTES)
    limit = max(MAX_FILE_BYTES, int(room))
    return _read(path, os.fspath(path), limit, " that the free memory sets for a plan")


def _read(path: FilePath, label: str, limit: int, reason: str = "") -> bytes:
    pieces, size = [], 0
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            check_file_size(label, os.fstat(file.fileno()).st_size, limit, reason)
            # A pipe or a device tells no size beforehand.
            while piece := file.read(_READ_BYTES):
                pieces.append(piece)
                size += len(piece)
                check_file_size(label, size, limit, reason)
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"cannot read {label!r}: it is not the path of a file") from None
    return b"".join(pieces)


def check_file_size(label: str, size: int, limit: int = MAX_FILE_BYTES, reason: str = "") -> None:
    if size > limit:
        raise InputError(f"{label} is larger than the limit of {limit >> 20:,} MiB{reason}")


def decode(content: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    # Bytes of a legacy code page are harmless in comments, and no name or number accepts them.
    return content.decode(json.detect_encoding(content), errors="replace")


def parse_json(content: str | bytes, origin: str) -> Any:
    """For plans. What people type is read by `wiresum.controller.topology.document`."""
    try:
        return json.loads(content if isinstance(content, str) else decode(content))
    except RecursionError:
        raise InputError(f"{origin}: nested deeper than the limit of {MAX_DEPTH} levels") from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise InputError(f"{origin}: the file is empty") from None
        raise InputError(f"{origin}: not valid JSON: {error}") from None
    except ValueError:
        raise InputError(f"{origin}: a number has too many digits") from None


def is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME_LENGTH and _SPACES_AND_JOINERS.sub(" ", text).isprintable()


def check_name(text: str) -> str:
    """The rule for every name in a file."""
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(f"{text[:40]!r} is not a name: save the file as UTF-8")
    if not is_name(text):
        raise InputError(
            f"{text[:40]!r} is not a name: use 1 to {MAX_NAME_LENGTH} printable characters"
        )
    return text


def check_node_name(text: str) -> str:
    """A host's or a switch's name also goes into file names and lists with commas."""
    if not _NODE_NAME.fullmatch(text):
        raise InputError(
            f"{text[:40]!r} is not a name: use up to 63 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit"
        )
    return text


def printable(text: str) -> str:
    """Text from a file, with whatever a terminal would act on spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
