"""Names and compiles the shared library of a program."""

import hashlib
import json
import os
import platform
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from .model import Model, TranslationError
from .pipeline import translate

_PACKAGE = Path(__file__).parent
_NATIVE = _PACKAGE.parent / "native"
SHIPPED = _PACKAGE.parent / "programs"
_HEADERS = ("bytes.h", "crc.h", "program.h", "replica.h", "table.h", "wide.h")
_FLAGS = ["-std=gnu11", "-O2", "-ftree-vectorize", "-fPIC", "-shared", "-Wall", "-Wextra"]
# Loading a vector from narrower stores stalls until every earlier store has reached the cache.
_FLAGS += ["-fno-tree-slp-vectorize"]
_COMPILE_SECONDS = 300


@cache
def _translator_digest() -> bytes:
    sources = [*sorted(_PACKAGE.glob("*.py")), *(_NATIVE / name for name in _HEADERS)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def library_name(model: Model) -> str:
    """A file name that changes with the program's content and with the translator."""
    content = json.dumps(model.document, sort_keys=True).encode()
    digest = hashlib.sha256(_translator_digest() + content).hexdigest()
    return f"{digest[:32]}-{platform.machine()}.so"


def build_library(model: Model, target: Path) -> None:
    """Compile a program with $CC and $CFLAGS. The target appears whole or not at all."""
    source = translate(model)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder) / target.name
        command = [*compiler, *_FLAGS, *shlex.split(os.environ.get("CFLAGS", ""))]
        command += ["-I", str(_NATIVE), "-o", str(partial), "-x", "c", "-"]
        try:
            result = subprocess.run(
                command, input=source, text=True, capture_output=True, timeout=_COMPILE_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise TranslationError(
                f"this P4 program needs a C compiler, and {compiler[0]} did not run: {error}"
            ) from error
        if result.returncode:
            raise TranslationError(f"{compiler[0]} failed on the program: {result.stderr[:2000]}")
        partial.replace(target)
