import numpy as np
import pytest

import wiresum
from support.guides import run_script
from wiresum import InputError, MismatchError, ParameterServer, RemoteError


def run(ranks, function, worker, server_rank=0):
    """What `serve` returned on the server, and `worker(server, rank)` on the others."""

    def program(comm):
        with ParameterServer(comm, server_rank) as server:
            return server.serve(function) if comm.rank == server_rank else worker(server, comm.rank)

    return ranks.each(program)


def caught(call, *arguments):
    with pytest.raises(wiresum.Error) as error:
        call(*arguments)
    return error.value


@pytest.mark.parametrize("server_rank", [0, 2])
def test_the_function_gets_only_the_sum_and_every_worker_its_reply(three, server_rank):
    seen = []

    def function(sums):
        seen.append(sums)
        return {"half": sums["w"].T / 2, "step": len(seen)}

    def worker(server, rank):
        tensors = {"w": np.full((50, 60), rank + 1, np.float32), "n": 3, "b": np.arange(4.0)}
        tensors = dict(reversed(tensors.items())) if rank == 1 else tensors
        replies = [server.push(tensors) for _ in range(2)]
        assert (tensors["w"] == rank + 1).all()
        return replies[-1]

    before = three.total("chunks_in_switch")
    results = run(three, function, worker, server_rank)
    assert results.pop(server_rank) == len(seen) == 2
    total = 6 - (server_rank + 1)
    np.testing.assert_equal(
        seen[0], {"w": np.full((50, 60), total), "n": 6, "b": 2 * np.arange(4.0)}
    )
    np.testing.assert_equal(results, [{"half": np.full((60, 50), total / 2), "step": 2}] * 2)
    assert results[0]["half"].dtype == np.float32
    assert three.total("chunks_in_switch") > before


@pytest.mark.parametrize(
    ("first", "words"),
    [
        (lambda: 1 / 0, "rank 0, raised ZeroDivisionError: division by zero"),
        (lambda: [1], "reply must map names to tensors"),
        (lambda: {"x": "text"}, "'x' in the function's reply"),
    ],
)
def test_an_exception_reaches_every_caller_and_the_server_goes_on(three, first, words):
    answers = iter([first, lambda: None])

    def worker(server, rank):
        return caught(server.push, {"x": np.ones(9)}), server.push({})

    calls, *results = run(three, lambda sums: next(answers)(), worker)
    assert calls == 2
    for error, reply in results:
        assert isinstance(error, RemoteError)
        assert words in str(error)
        assert "Traceback" in error.__notes__[0]
        assert reply == {}


def test_workers_that_disagree_are_named_and_may_try_again(three):
    def worker(server, rank):
        error = caught(server.push, {"same": 1, "w": np.ones((rank, 3 - rank), np.float32)})
        return error, server.push({"w": 1})

    calls, *results = run(three, lambda sums: sums, worker)
    assert calls == 1
    for error, reply in results:
        assert isinstance(error, MismatchError)
        assert str(error).endswith(
            "rank 1 pushed 'w' as float32[1, 2]; rank 2 pushed 'w' as float32[2, 1]"
        )
        assert reply == {"w": 2}


def test_a_worker_that_closes_early_is_named_everywhere(three):
    def program(comm):
        with ParameterServer(comm) as server:
            if comm.rank == 0:
                server.serve(lambda sums: None)
            elif comm.rank == 1:
                server.push({"w": 1})

    assert all("rank 2 closed" in str(error) for error in three.errors(program))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda comm: ParameterServer(comm, 3), "server's rank"),
        (lambda comm: ParameterServer(comm).push({}), "rank 0 cannot push"),
        (lambda comm: ParameterServer(comm, 1).serve(print), "rank 0 cannot serve"),
        (lambda comm: ParameterServer(comm).serve(None), "takes a function"),
        (lambda comm: ParameterServer(comm, 1).push([np.ones(1)]), "must map names"),
    ],
)
def test_misuse_is_refused_before_anything_is_sent(three, call, words):
    with pytest.raises(InputError, match=words):
        call(three.comms[0])


@pytest.mark.slow
def test_the_example_trains(fabric):
    pytest.importorskip("sklearn")
    script = "wiresum run -n 3 -- python examples/parameter_server.py"
    output = run_script(script, {"WIRESUM_CONTROLLER": fabric.controller})
    assert "updates: 100" in output
    assert float(output.partition("accuracy: ")[2].partition("%")[0]) > 94
