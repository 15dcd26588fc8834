"""Receipts: signed copies of a job's record, which its ranks hold.

With one, any rank can restore its job to a controller that has forgotten it.
"""

import hashlib
import hmac
import math
import zlib
from dataclasses import asdict, dataclass, replace

from pydantic import TypeAdapter, ValidationError

from wiresum import ControllerError, InputError
from wiresum.controller.core.identifiers import EPOCHS
from wiresum.controller.core.jobs import RankState
from wiresum.controller.core.snapshots import SavedJob
from wiresum.rpc.limits import check_join

_SIGNATURE_BYTES = hashlib.sha256().digest_size
# Every worker sees signatures, so trying tokens against one must be slow.
_KEY_ROUNDS = 100_000
_MOST_BYTES = 4 << 20


@dataclass(frozen=True)
class Receipt:
    job: SavedJob
    epoch_count: int


_RECEIPT = TypeAdapter(Receipt)


class Signer:
    """Signs and verifies receipts.

    Its key comes from the operator's token, which outlives a state file and which no worker knows.
    Without a token anyone who can connect is an operator, and a signature only detects damage.
    """

    def __init__(self, token: str | None) -> None:
        self._key = (
            hashlib.pbkdf2_hmac("sha256", token.encode(), b"wiresum receipts", _KEY_ROUNDS)
            if token
            else b""
        )

    def sign(self, receipt: Receipt) -> bytes:
        # Every rank gets a copy, and the record grows with the ranks.
        body = zlib.compress(_RECEIPT.dump_json(_durable(receipt)), 1)
        return self._signature(body) + body

    def read(self, signed: bytes) -> Receipt:
        signature, body = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, self._signature(body)):
            raise ControllerError("the receipt was not signed with this controller's token")
        try:
            receipt = _durable(_RECEIPT.validate_json(_inflate(body)))
            check_saved_job(receipt.job)
        except (ValidationError, InputError, zlib.error):
            raise ControllerError("the receipt does not describe a job") from None
        return receipt

    def _signature(self, body: bytes) -> bytes:
        return hmac.digest(self._key, body, "sha256")


def _inflate(body: bytes) -> bytes:
    """Earlier controllers gave out plain JSON."""
    return body if body.startswith(b"{") else zlib.decompressobj().decompress(body, _MOST_BYTES)


def _durable(receipt: Receipt) -> Receipt:
    """Leaves out the trees and who is silent, which the next controller finds for itself."""
    members = [
        replace(member, state=RankState.LIVE) if member.state is RankState.EXPIRED else member
        for member in receipt.job.members
    ]
    return replace(receipt, job=replace(receipt.job, members=members, forest=None))


def check_saved_job(job: SavedJob) -> None:
    for terms in job.terms, replace(job.terms, window=job.window, priority=job.override or 0):
        check_join(job=job.name, rank=0, **asdict(terms))
    ports_exist = all(0 < member.udp_port < 1 << 16 for member in job.members)
    if not (ports_exist and 0 < job.epoch <= EPOCHS and math.isfinite(job.created)):
        raise InputError("a number is out of range")
