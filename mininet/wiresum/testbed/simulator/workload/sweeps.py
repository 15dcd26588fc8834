"""Makes a workload for each combination of the values that `--sweep` gives to its keys.

A value replaces the file's before the file is checked, so it has the same units and limits.
"""

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from wiresum import InputError
from wiresum.common.files import FilePath, printable
from wiresum.controller.topology import load_topology
from wiresum.controller.topology.document import Place, Value, parse_document, read_document
from wiresum.controller.topology.validation import check_commas, suggestion
from wiresum.testbed.simulator.workload.files import SweptValue, Workload, resolve
from wiresum.testbed.simulator.workload.schema import JobEntry, Stall, WorkloadFile

MOST_COMBINATIONS = 256
POOL_KEYS = frozenset({"memory", "slots"})
_FILE_KEYS = [key for key in WorkloadFile.model_fields if key != "version"]
_JOB_KEYS = [key for key in JobEntry.model_fields if key != "name"]
_JOB_KEYS += [f"stall.{key}" for key in Stall.model_fields]


@dataclass(frozen=True)
class _Sweep:
    key: str
    places: list[Place]
    values: list[Value]


def load_sweep(path: FilePath, sweeps: Sequence[str]) -> list[Workload]:
    """Each of `sweeps` is `KEY=VALUE,...`. The last one varies fastest."""
    document, folder = read_document(path), Path(path).parent
    load = functools.cache(load_topology)
    plain = resolve(document, folder, load)
    if not sweeps:
        return [plain]
    parsed = [_parse(text, plain.file) for text in sweeps]
    _check_together(parsed)
    workloads = []
    for values in product(*(sweep.values for sweep in parsed)):
        chosen = list(zip(parsed, values, strict=True))
        data = document.data
        # A key of one job goes last, so that it overrides the same key of all jobs.
        for sweep, value in sorted(chosen, key=lambda pair: -len(pair[0].places)):
            for other in POOL_KEYS if sweep.key in POOL_KEYS else ():
                data = _with(data, (other,), None)
            for place in sweep.places:
                data = _with(data, place, value)
        try:
            workload = resolve(replace(document, data=data), folder, load)
        except InputError as error:
            given = " and ".join(f"{sweep.key}={_text(value)[:40]}" for sweep, value in chosen)
            raise InputError(f"with --sweep {given}: {error}") from None
        swept = {
            sweep.key: SweptValue(_text(value), _number(workload.file, sweep.places[0]))
            for sweep, value in chosen
        }
        workloads.append(replace(workload, swept=swept))
    return workloads


def _parse(text: str, file: WorkloadFile) -> _Sweep:
    key, _, listed = (part.strip() for part in text.partition("="))
    if not (key and listed):
        raise InputError(f"--sweep takes KEY=VALUE,..., such as jobs=2,4,8, not {text[:40]!r}")
    places, origin = _places(key, file), f"--sweep {key}"
    values = parse_document(os.fsencode(f"[{listed}]"), origin).data
    if not (isinstance(values, list) and values):
        raise InputError(f"{origin}: expected values with commas between them")
    try:
        check_commas(values, often_thousands=places[0][-1] in ("memory", "tensors"))
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    if len(set(map(_text, values))) < len(values):
        raise InputError(f"{origin} gives a value twice")
    return _Sweep(key, places, values)


def _places(key: str, file: WorkloadFile) -> list[Place]:
    """Where the key is in the file. A job's key is in every job, and `NAME.KEY` in one."""
    if key in _FILE_KEYS:
        return [("job_count" if key == "jobs" else key,)]
    if key in _JOB_KEYS:
        return [("jobs", number, *key.split(".")) for number in range(len(file.jobs))]
    for number, job in enumerate(file.jobs):
        if (own := key.removeprefix(f"{job.name}.")) in _JOB_KEYS:
            return [("jobs", number, *own.split("."))]
    if key in ("policy", "congestion"):
        raise InputError(f"--sweep takes a workload's keys: give --{key} a list instead")
    known = _FILE_KEYS + _JOB_KEYS
    hint = suggestion(key, known) or f"; the keys are {', '.join(known)}, and JOB.KEY for one job"
    raise InputError(f"--sweep: unknown key {key[:40]!r}{hint}")


def _check_together(sweeps: Sequence[_Sweep]) -> None:
    keys: dict[object, str] = {}
    for sweep in sweeps:
        subject = POOL_KEYS if sweep.key in POOL_KEYS else tuple(sweep.places)
        if subject in keys:
            raise InputError(f"--sweep {keys[subject]} and --sweep {sweep.key} set the same thing")
        keys[subject] = sweep.key
    if (count := math.prod(len(sweep.values) for sweep in sweeps)) > MOST_COMBINATIONS:
        raise InputError(
            f"--sweep makes {count:,} combinations, and the limit is {MOST_COMBINATIONS}"
        )


def _with(data: Value, place: Place, value: Value) -> Value:
    """A copy with `value` at `place`. YAML's aliases share their parts, so nothing is changed."""
    if not place:
        return value
    copy: Any = data.copy() if isinstance(data, list | dict) else {}
    step = place[0]
    copy[step] = _with(copy[step] if isinstance(step, int) else copy.get(step), place[1:], value)
    changed: Value = copy
    return changed


def _text(value: Value) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_text(key)}: {_text(own)}' for key, own in value.items())}}}"
    return "null" if value is None else printable(value)


def _number(file: WorkloadFile, place: Place) -> float | None:
    value: Any = file
    for step in place:
        value = value[step] if isinstance(step, int) else getattr(value, step, None)
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
