"""What the mpi4py wrapper and the preloaded MPI library both go by.

A rule may depend only on what MPI makes every rank give alike, so that all ranks choose alike.
"""

import os
import secrets

from wiresum.common.elements import BY_NAME

OPERATORS = {"SUM": "sum", "PROD": "prod", "MIN": "min", "MAX": "max"}
"""Ours, by their names in MPI."""


def new_job_name() -> str:
    """One program may form several jobs, so the launcher's name alone would clash."""
    return f"{os.environ.get('WIRESUM_JOB') or 'mpi'}-{secrets.token_hex(4)}"


def can_reduce(type_name: str, op: str) -> bool:
    if type_name not in BY_NAME or type_name == "bool" or op not in OPERATORS.values():
        return False
    return op == "sum" or not type_name.startswith("complex")


def switches_add(type_name: str, op: str, exact: bool) -> bool:
    """Hosts add the rest, in the type's own arithmetic and in rank order."""
    floats = () if exact else ("float32", "complex64")
    return op == "sum" and type_name in ("int32", "uint32", *floats)
