"""Jobs that name no controller, under real launchers."""

import importlib.util
import shutil
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from support.command import DEADLINE, Command, survivors
from support.guides import LOCAL_MPI, run_script
from support.machines import machines, needs_machines, printed
from support.served import free_port
from wiresum.testbed.routed import Machine

NOTICE = "no switch is summing"
TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
SUM = """
import os, numpy as np, wiresum

def add(comm):
    x = np.full(50_000, comm.rank + 1, np.float32)
    comm.allreduce(x)
    os.write(1, f"sum {x[-1]:g}\\n".encode())
"""
TWICE = f"""{SUM}
for _ in range(2):
    with wiresum.init(timeout=60) as comm:
        add(comm)
"""

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
needs_open_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")),
    reason="needs Open MPI's mpirun and mpi4py",
)
needs_mpich = pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="needs MPICH's mpiexec")


@pytest.fixture
def launch(tmp_path):
    def run(launcher, *scripts):
        (tmp_path / "job.py").write_text("".join(map(textwrap.dedent, scripts)))
        return run_script(f"{launcher} {tmp_path}/job.py 2>&1", LOCAL_MPI)

    return run


def test_the_controller_outlives_rank_0_for_shrink_and_then_leaves_nothing():
    script = f"""{SUM}
comm = wiresum.init(timeout=60)
add(comm)
try:
    os.read(0, 1)
    add(comm)
except wiresum.PeerError:
    with comm.shrink() as comm:
        add(comm)
"""
    place = {"MASTER_ADDR": "localhost", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "3"}
    with Command() as user:
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", script],
                env=user.env | place | {"RANK": str(rank), "HOME": str(user.folder)},
                cwd=user.folder,
                text=True,
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )
            for rank in range(3)
        ]
        try:
            assert [rank.stdout.readline() for rank in ranks] == ["sum 6\n"] * 3
            (controller,) = psutil.Process(ranks[0].pid).children()
            assert "wiresum://" not in repr([controller.cmdline(), controller.environ()])
            listening = [c for c in controller.net_connections() if c.status == "LISTEN"]
            assert [each.laddr.ip.removeprefix("::ffff:") for each in listening] == ["127.0.0.1"]
            ranks[0].send_signal(signal.SIGKILL)
            assert ranks[0].communicate(timeout=DEADLINE)[1].count(NOTICE) == 1
            assert survivors([controller.pid])
            ranks[2].stdin.close()
            assert ranks[1].communicate(timeout=DEADLINE) == ("sum 3\n", "")
            assert ranks[2].wait(DEADLINE) == 0
            assert not survivors([controller.pid], 20)
            assert list(user.folder.rglob("*")) == [user.runtime]
        finally:
            for rank in ranks:
                with rank:
                    rank.kill()


@pytest.mark.slow
def test_the_controller_ends_if_no_job_forms():
    script = """
import psutil, wiresum
try:
    wiresum.init(rank=0, size=2, timeout=1)
except wiresum.DeadlineError as error:
    print(error, psutil.wait_procs(psutil.Process().children(), 30)[1])
"""
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "SCRIPT": script}
    output = run_script('python -c "$SCRIPT"', env)
    assert "rank 1 did not come" in output
    assert output.endswith(" []\n")


@pytest.mark.slow
def test_a_job_of_one_needs_no_launcher_and_says_it_once(launch):
    output = launch("python", TWICE.replace("timeout=60", "rank=0, size=1"))
    assert (output.count("sum 1\n"), output.count(NOTICE)) == (2, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param(TORCHRUN, marks=needs_torch, id="torchrun"),
        pytest.param("mpirun -n 2 python", marks=needs_open_mpi, id="Open MPI"),
        pytest.param("mpiexec.hydra -n 2 python", marks=needs_mpich, id="MPICH"),
    ],
)
def test_init_twice_under_a_launcher(launch, launcher):
    output = launch(launcher, TWICE)
    assert (output.count("sum 3\n"), output.count(NOTICE)) == (4, 1)


@pytest.mark.slow
@needs_mpich
def test_mpich_still_ends_the_job_when_a_rank_is_killed(launch):
    script = """
        import time
        comm = wiresum.init(timeout=60)
        add(comm)
        os.kill(os.getpid(), 9) if comm.rank else time.sleep(60)
        print("outlived it")
    """
    output = launch("! mpiexec.hydra -n 2 python", SUM, script)
    assert ("EXIT CODE: 9" in output, "outlived it" in output) == (True, False)


@pytest.mark.slow
@needs_open_mpi
def test_mpi_starts_after_init_and_its_communicators_can_be_wrapped(launch):
    script = """
        with wiresum.init(timeout=60) as comm:
            add(comm)
        from mpi4py import MPI
        import wiresum.mpi
        world = MPI.COMM_WORLD
        with wiresum.mpi.wrap(world.Split(world.rank % 2)) as part:
            add(part.communicator)
    """
    output = launch("mpirun -n 3 python", SUM, script)
    assert [output.count(f"sum {total}\n") for total in (6, 3, 1)] == [3, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param("mpirun", marks=needs_open_mpi),
        pytest.param("mpiexec.hydra", marks=needs_mpich),
    ],
)
def test_a_c_program_under_a_launcher(tmp_path, launcher):
    build = f"cc examples/allreduce.c -o {tmp_path}/program $(wiresum config --cflags --libs)"
    env = LOCAL_MPI | {"WIRESUM_PYTHON": sys.executable}
    output = run_script(f"{build}; {launcher} -n 2 {tmp_path}/program", env)
    assert output.count("1 + ... + 2 = 3") == 2


@pytest.mark.slow
@needs_torch
def test_the_backend_survives_a_restart_and_a_new_world_in_the_same_store(launch):
    script = """
        import os, torch, torch.distributed as dist
        for _ in range(2):
            dist.init_process_group("wiresum")
            x = torch.ones(5000)
            dist.all_reduce(x, group=dist.new_group([0, 1]))
            if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
                os._exit(1)
            os.write(1, f"sum {x[0]:g}\\n".encode())
            dist.destroy_process_group()
    """
    # The static rendezvous keeps its store, with the dead controller's value, across restarts.
    launcher = f"torchrun --master-port {free_port()} --nproc-per-node 2 --max-restarts 1"
    assert launch(launcher, script).count("sum 2\n") == 4


@pytest.mark.slow
@needs_torch
def test_a_group_and_init_beside_gloo_which_holds_the_master_port(launch):
    script = """
        import sys, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        import wiresum.torch
        group = dist.new_group([1, 2], backend="wiresum")
        if dist.get_rank():
            add(wiresum.torch.communicator(group))
        with wiresum.init(timeout=60) as comm:
            add(comm)
        dist.destroy_process_group()
    """
    place = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} WORLD_SIZE=3 GLOO_SOCKET_IFNAME=lo"
    ranks = f"sh -c 'for r in 0 1 2; do RANK=$r {place} python $0 & done; wait'"
    output = launch(ranks, SUM, script)
    assert (output.count("sum 3\n"), output.count("sum 6\n")) == (2, 3)


@pytest.mark.slow
@needs_machines
@pytest.mark.parametrize("ipv6", [False, True])
def test_machines_that_open_only_a_range_of_ports(ipv6):
    nodes = ["node1", "node1", "node2"]
    with machines("node1", "node2", ipv6=ipv6, own_name_is_loopback=True) as network:
        for node in set(nodes):
            accepted = ["iif lo", "ct state established", "meta l4proto ipv6-icmp"]
            accepted.append("meta l4proto { tcp, udp } th dport 40000-40003")
            network.firewall(node, "input", *(f"{each} accept" for each in accepted), "drop")
        step = {"SLURM_STEP_NODELIST": "node[1-2]", "SLURM_STEP_NUM_TASKS": "3"}
        step["WIRESUM_PORTS"] = "40000-40003"
        programs = [
            (node, ["python", "-c", TWICE], step | {"SLURM_PROCID": str(rank)})
            for rank, node in enumerate(nodes)
        ]
        results = network.run_together(programs)
        assert printed(results) == ["sum 6\n" * 2] * 3
        assert [each.stderr.count(NOTICE) for each in results] == [1, 0, 0]


@pytest.mark.slow
@needs_machines
@pytest.mark.parametrize("chosen_by", ["WIRESUM_INTERFACE", "MASTER_ADDR"])
def test_the_second_network_carries_the_job_when_it_is_chosen(chosen_by):
    nodes = ["node1", "node2"]
    with machines(*(Machine(name, interfaces=2) for name in nodes)) as network:
        value = "eth1" if chosen_by == "WIRESUM_INTERFACE" else network.address("node1", 1)
        results = network.run_ranks(nodes, ["python", "-c", TWICE], {chosen_by: value})
        assert printed(results) == ["sum 3\n" * 2] * 2
        received = [network.link_bytes("node1", each)[1] for each in ("eth0", "eth1")]
    assert received[0] < 50_000 < 400_000 < received[1]
