"""Checks on every rank that each rank sends each other one as much as that one expects."""

from collections.abc import Mapping

import numpy as np

from wiresum._calls.signature import digest
from wiresum._calls.steps import Reduction
from wiresum.common.elements import OPERATORS, TYPES, Array
from wiresum.common.failures import name_ranks

_ENTRY = next(element for element in TYPES if element.name == "uint64")


class Ledger:
    """An account for each sender and each receiver, summed over the ranks.

    A message's sender adds a digest of its ends and its length to both accounts, and its receiver
    takes its own idea of that away. So an account that is not zero names an end of a bad message.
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
        accounts = [0] * (2 * size)
        for sign, sender, receiver, length in entries:
            amount = sign * int.from_bytes(digest((sender, receiver, length), 8))
            accounts[sender] += amount
            accounts[size + receiver] += amount
        self._accounts = np.array([amount % 2**64 for amount in accounts], _ENTRY.dtype)
        data = self._accounts.view(np.uint8)
        self.reduction = Reduction(data, data, _ENTRY.engine_code, OPERATORS.index("sum"))

    def explain(self) -> str:
        """Once the reduction has ended with some account open."""
        senders, receivers = (np.flatnonzero(row).tolist() for row in self._accounts.reshape(2, -1))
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
