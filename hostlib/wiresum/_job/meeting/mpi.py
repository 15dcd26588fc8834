"""Meets through an mpi4py communicator."""

from typing import Any

from wiresum._job.meeting.party import Answerer, Meeting, Party


def in_communicator(comm: Any) -> Meeting:
    def meeting(party: Party, words: str, answer: Answerer) -> str:
        # MPI's blocking calls have no deadline, so they wait until all the ranks are here.
        arrival = comm.Ibarrier()
        if not any(arrival.Test() for _ in party.polls()):
            raise party.late("some rank of the MPI communicator did not come")
        heard = comm.gather(words)
        return str(comm.bcast(answer(heard) if party.rank == 0 else None))

    return meeting
