"""Checks that each rank sends each other one as many elements as that one expects."""

from collections.abc import Mapping

import numpy as np

from wiresum._calls.signature import digest
from wiresum._calls.steps import Reduction
from wiresum.common.elements import BY_NAME, OPERATORS, Array
from wiresum.common.failures import name_ranks

_CHECKSUM = BY_NAME["uint64"]


class LengthCheck:
    """A reduction whose result is all zeros if every message has its expected length.

    Only the two ends of a message know its length, so a signature cannot hold it. Instead there is
    a checksum for each rank as a sender, and one for each as a receiver. A message's sender adds a
    digest of (sender, receiver, length) to the checksums of both ends, and its receiver subtracts
    the digest of what it expects. Summed over the ranks, a checksum that is not zero marks an end
    of a bad message.
    """

    def __init__(
        self,
        rank: int,
        size: int,
        sent: Mapping[int, Array],
        received: Mapping[int, Array],
        element_bytes: int,
    ) -> None:
        self._rank = rank
        self._sent = {peer: data.size // element_bytes for peer, data in sent.items()}
        self._expected = {peer: data.size // element_bytes for peer, data in received.items()}
        entries = [(1, rank, peer, length) for peer, length in self._sent.items()]
        entries += [(-1, peer, rank, length) for peer, length in self._expected.items()]
        checksums = [0] * (2 * size)
        for sign, sender, receiver, length in entries:
            amount = sign * int.from_bytes(digest((sender, receiver, length), 8))
            checksums[sender] += amount
            checksums[size + receiver] += amount
        self._checksums = np.array([amount % 2**64 for amount in checksums], _CHECKSUM.dtype)
        data = self._checksums.view(np.uint8)
        self.reduction = Reduction(data, data, _CHECKSUM.engine_code, OPERATORS.index("sum"))

    def explain(self) -> str:
        """Says which ranks disagree, once the reduction has left a checksum that is not zero."""
        senders, receivers = (
            np.flatnonzero(row).tolist() for row in self._checksums.reshape(2, -1)
        )
        rank, facts = self._rank, []
        if rank in senders:
            sent = [peer for peer in receivers if peer in self._sent]
            facts += [f"sends {self._sent[peer]} elements to rank {peer}" for peer in sent]
        if rank in receivers:
            expected = [peer for peer in senders if peer in self._expected]
            facts += [
                f"expects {self._expected[peer]} elements from rank {peer}" for peer in expected
            ]
        own = f" (rank {rank} {', '.join(facts)})" if facts else ""
        return (
            f"the lengths sent by {name_ranks(senders)} "
            f"are not those expected by {name_ranks(receivers)}{own}"
        )
