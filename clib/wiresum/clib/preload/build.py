"""Builds the library for the MPI at hand, and keeps it in the user's cache."""

import contextlib
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from wiresum import Error, InputError
from wiresum.clib import INCLUDE

_NATIVE = Path(__file__).parent / "native"
_FOLDERS = (_NATIVE, INCLUDE.parent / "native", INCLUDE)
_EXPORTS = _NATIVE / "exports.map"
_FLAGS = ["-std=gnu11", "-O2", "-fPIC", "-pthread", "-Wall", "-Wextra", "-D_GNU_SOURCE"]
_FLAGS += [f'-DHELPER_MODULE="{__package__}.helper"', *(f"-I{folder}" for folder in _FOLDERS)]
# It names no symbol of MPI's, so --as-needed keeps MPI out of processes that merely inherit it.
_LINKING = ["-shared", "-Xlinker", f"--version-script={_EXPORTS}", "-ldl", "-Wl,--as-needed"]
_COMPILE_SECONDS = 300


def find_or_build() -> Path:
    """Any number of processes may call it at once. A library appears whole, and never changes."""
    compiler = _words_of("MPICC") or ["mpicc"]
    python = "".join(f"\\{byte:03o}" for byte in os.fsencode(sys.executable))
    flags = [*_FLAGS, f'-DPYTHON_NAME="{python}"', *_words_of("CFLAGS")]
    header = _run([*compiler, "-E", "-dM", "-x", "c", "-"], b"#include <mpi.h>\n")
    if not re.search(rb"(?m)^#define (OPEN_MPI|MPICH_VERSION) ", header):
        raise InputError(
            f"{compiler[0]} is of neither Open MPI nor MPICH: set MPICC to one that is"
        )
    files = [path for folder in _FOLDERS for path in sorted(folder.glob("*.[ch]"))]
    digest = hashlib.sha256(repr((flags, _LINKING, platform.machine())).encode())
    digest.update(b"".join([*sorted(header.splitlines()), *map(Path.read_bytes, files)]))
    try:
        library = _own_folder() / f"libwiresum-mpi-{digest.hexdigest()[:16]}.so"
        if not library.exists():
            sources = [str(path) for path in files if path.suffix == ".c"]
            _build([*compiler, *flags, *sources, *_LINKING], library)
    except OSError as error:
        raise InputError(f"cannot cache the MPI library, so set XDG_CACHE_HOME: {error}") from None
    return library


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise InputError(f"cannot split {variable} into words: {error}") from None


def _own_folder() -> Path:
    """Whoever can write there can run code in the user's programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    # Users who share a cache need share no folder within it.
    folder = cache / f"wiresum-mpi-{os.geteuid()}"
    if re.search(r"[\s:$]", str(folder)):
        raise OSError(f"LD_PRELOAD cannot name a file in {str(folder)!r}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise OSError(f"{folder} is a link, or other users can write to it")
    return folder


def _build(command: list[str], library: Path) -> None:
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        partial = Path(folder) / library.name
        _run([*command, "-o", str(partial)])
        # The first to finish wins, since over NFS a program cannot keep a file that is replaced.
        with contextlib.suppress(OSError):
            library.hardlink_to(partial)
        if not library.exists():  # The file system has no hard links.
            partial.replace(library)


def _run(command: list[str], source: bytes = b"") -> bytes:
    try:
        result = subprocess.run(
            command, input=source, capture_output=True, timeout=_COMPILE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it did not finish"
        raise InputError(
            f"the MPI library needs your MPI's C compiler, and {command[0]} did not run ({cause}): "
            "install MPI's development files, or set MPICC"
        ) from None
    if result.returncode:
        problem = result.stderr.decode(errors="replace").strip()[:2000]
        raise Error(f"{command[0]} cannot build the MPI library: {problem}")
    return result.stdout
