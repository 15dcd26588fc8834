"""Finds or builds the native code of a compiled P4 program."""

import json
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from wiresum import InputError
from wiresum.common.files import printable
from wiresum.softswitch.translate import (
    SHIPPED,
    Model,
    TranslationError,
    build_library,
    library_name,
)


@dataclass(frozen=True)
class Program:
    """Any number of datapaths can run one program."""

    model: Model
    library: Path


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wiresum/programs"


@lru_cache(maxsize=8)
def load_program(text: str | bytes) -> Program:
    """Load the JSON that p4c-bm2-ss wrote. A program that is new here takes seconds to compile."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the program is not JSON: {error}") from error
    try:
        model = Model(document)
        library = SHIPPED / library_name(model)
        if not library.exists():
            library = _cache_folder() / library.name
        if not library.exists():
            build_library(model, library)
    except TranslationError as error:
        raise InputError(printable(str(error))) from error
    except OSError as error:
        raise InputError(f"cannot cache the program, so set XDG_CACHE_HOME: {error}") from error
    return Program(model, library)
