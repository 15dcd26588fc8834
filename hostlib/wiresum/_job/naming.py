"""Keeps apart jobs whose launchers give them the same name.

One controller's value may serve a whole lab, where two launches on different machines both meet at
127.0.0.1:29500, and all of MPICH's have no name at all. Their ranks would join each other's jobs.
"""

import hashlib
import os
import secrets
import socket

from wiresum._job.meeting import pmi
from wiresum._job.meeting.choice import through_launcher
from wiresum._job.meeting.party import Party, meet
from wiresum._job.private_controller import network_identity
from wiresum.common import launchers
from wiresum.rpc.interfaces import is_loopback

_SUFFIX_BYTES = 4


def told_apart(party: Party) -> str:
    """The launcher's name for the job, with a suffix wherever another launch could have it."""
    if party.job == launchers.UNNAMED and pmi.inherited_socket() is not None:
        suffix = meet(through_launcher, party, None, lambda _: secrets.token_hex(_SUFFIX_BYTES))
    elif _meets_on_this_machine(party.size):
        machine = network_identity(otherwise=socket.gethostname())
        suffix = hashlib.blake2b(machine.encode(), digest_size=_SUFFIX_BYTES).hexdigest()
    else:
        return party.job
    return f"{party.job}-{suffix}"


def _meets_on_this_machine(size: int) -> bool:
    if launchers.detect().rank != "RANK":
        return False
    local_size = os.getenv("LOCAL_WORLD_SIZE")
    if local_size is not None:
        return local_size == str(size)
    return is_loopback(launchers.master_host())
