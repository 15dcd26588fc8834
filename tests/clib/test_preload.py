"""Unchanged MPI programs with the library preloaded, held to MPI's own results."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.c_programs import ROOT, WARNINGS
from support.command import Command
from support.preloading import CARRY_ALL, Mpi, needs, report_in
from support.testbeds import needs_mininet
from wiresum.testbed import FabricOptions, start_fabric

slow = pytest.mark.slow
only_open_mpi = pytest.mark.parametrize("mpi", ["openmpi"], indirect=True)
only_mpich = pytest.mark.parametrize("mpi", ["mpich"], indirect=True)
COLLECTIVES = ("allreduce", "reduce", "reduce_scatter", "bcast", "allgather")
NAMES = [f"MPI_{(start + name).capitalize()}" for name in COLLECTIVES for start in ("", "i")]
COMPARED = ["communicators", "types", "layouts", "only_mpi", "completions", "progress"]
COMPARED += ["many_communicators"]
MELT = """
units lj
lattice fcc 0.8442
region box block 0 6 0 6 0 6
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
thermo 20
run 100
"""


@pytest.fixture(scope="module")
def built():
    """Keeps what has been compiled, in whatever order the tests run."""
    with Command() as wiresum:
        yield wiresum, {}


@pytest.fixture(params=["openmpi", pytest.param("mpich", marks=slow)])
def mpi(request, built):
    return Mpi(request.param, built[0])


def once(built, mpi, name, make):
    if (mpi.name, name) not in built[1]:
        built[1][mpi.name, name] = make()
    return built[1][mpi.name, name]


@pytest.fixture
def library(built, mpi):
    return once(built, mpi, "library", mpi.library)


@pytest.fixture
def scenarios(built, mpi):
    source = "tests/clib/mpi_scenarios.c"
    return once(built, mpi, "program", lambda: mpi.build("mpicc", source, "-pthread", *WARNINGS))


def test_results_are_mpis_own_and_only_what_must_be_is_left(mpi, library, scenarios, fabric):
    # Without a single copy, a large message needs its sender's help all the way.
    env = CARRY_ALL | {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
    env["WIRESUM_CONTROLLER"] = fabric.controller
    output, report = mpi.passes(scenarios, *COMPARED, library=library, env=env)
    assert output == mpi.passes(scenarios, *COMPARED)[0]
    assert all(report[name, "carried"] >= 6 for name in NAMES)
    left = {key: calls for key, calls in report.items() if key[1] not in ("carried", "one host")}
    assert left == {
        ("MPI_Allreduce", "only it can"): 4,
        ("MPI_Reduce_scatter", "only it can"): 1,
        ("MPI_Bcast", "only it can"): 1,
        ("MPI_Iallreduce", "not tried yet"): 1,
        ("MPI_Ibcast", "not tried yet"): 8,  # One for each communicator past the eighth.
    }


@slow
@only_open_mpi
def test_it_is_clean_under_the_sanitizers(mpi, scenarios):
    library = mpi.sanitized_library()
    report = mpi.passes(scenarios, *COMPARED, "threads", library=library, env=CARRY_ALL)[1]
    assert report["MPI_Iallreduce", "carried"] > 0


@slow
def test_threads_join_and_sum_at_once(mpi, library, scenarios):
    report = mpi.passes(scenarios, "threads", library=library, env=CARRY_ALL)[1]
    assert report == {("MPI_Allreduce", "carried"): 15, ("MPI_Iallreduce", "carried"): 15}


@slow
@pytest.mark.parametrize("binding", [77, 90, 2008])
def test_a_fortran_program(mpi, library, binding):
    needs("gfortran")
    flags = [f"-DBINDING={binding}", "-w", "-fallow-argument-mismatch"]
    program = mpi.build("mpifort", "tests/clib/mpi_program.F90", *flags)
    output, report = mpi.passes(program, library=library, env=CARRY_ALL)
    assert output == "passed\n"
    assert ({fate for _, fate in report}, sum(report.values())) == ({"carried"}, 6)


@slow
@only_open_mpi
@pytest.mark.parametrize(
    ("env", "printed"),
    [({}, "0.75\n"), ({"WIRESUM_EXACT": "0"}, "0\n"), ({"WIRESUM_LANES": "16"}, "0\n")],
)
def test_floats_are_exact_unless_rank_0_opts_out(mpi, library, scenarios, env, printed):
    first = ["env", *(f"{name}={value}" for name, value in (env | CARRY_ALL).items())]
    others = [":", "-n", 2, "-x", f"LD_PRELOAD={library}", scenarios, "magnitudes"]
    result = mpi.passes(*first, scenarios, "magnitudes", *others, library=library, ranks=1)
    assert result == (printed, {("MPI_Allreduce", "carried"): 1})


def test_one_host_needs_no_helper_and_children_get_no_library(mpi, library, scenarios):
    env = {"WIRESUM_PYTHON": "/no/python"}
    output, report = mpi.passes(scenarios, "traffic", "children", library=library, env=env)
    assert (output, {fate for _, fate in report}) == ("[]\n", {"one host"})


def test_a_process_without_mpi_loads_nothing_more(library):
    maps = subprocess.check_output(["cat", "/proc/self/maps"], env={"LD_PRELOAD": library})
    assert set(re.findall(rb"/lib(wiresum|mpi)[^/]*\n", maps)) == {b"wiresum"}


@slow
@only_mpich
def test_a_faster_mpi_keeps_its_calls(mpi, library, scenarios):
    """Each rank counts as a host, but ours take a detour through a slow switch."""
    with start_fabric(FabricOptions(topology="star:3", rate=5 * 10**6)) as fabric:
        env = {"MPIR_CVAR_NOLOCAL": "1", "WIRESUM_SHARED_MEMORY": "0"}
        env["WIRESUM_CONTROLLER"] = fabric.controller
        report = mpi.passes(scenarios, "traffic", library=library, env=env)[1]
    assert report == {
        ("MPI_Iallreduce", "no faster"): 1,
        ("MPI_Allreduce", "no faster"): 6,
        ("MPI_Allreduce", "too small"): 1,
        ("MPI_Bcast", "not tried yet"): 1,
    }


@slow
@needs_mininet
def test_slow_links_get_their_sums_carried(built):
    needs("mpicc", "mpirun")
    script = [sys.executable, ROOT / "benchmarks/mpi_library.py", "--hosts", "h1,h2,h3,h4"]
    script += ["--mbit", "10", "allreduce:float32:65536"]
    env = built[0].env | {"XDG_CACHE_HOME": str(built[0].folder / "cache")}
    report = report_in(subprocess.check_output(script, env=env, text=True))
    assert list(report) == [("MPI_Allreduce", "carried")]


@slow
@only_open_mpi
def test_a_rank_may_be_later_than_the_timeout(mpi, library, scenarios):
    env = CARRY_ALL | {"WIRESUM_MPI_TIMEOUT": "8"}
    result = mpi.passes(scenarios, "late", library=library, env=env, ranks=2)
    assert result == ("0.5\n", {("MPI_Allreduce", "carried"): 1})


@slow
@only_open_mpi
@pytest.mark.parametrize(
    ("scenario", "env", "words"),
    [
        ("mismatch", {}, "cannot finish an MPI_Allreduce: the ranks disagree"),
        ("dead_helper", {}, "rank 1 cannot finish an MPI_Allreduce: the helper process"),
        ("types", {"WIRESUM_MPI_CARRY": "some"}, "WIRESUM_MPI_CARRY must be faster or all"),
        ("types", {"WIRESUM_MPI_TIMEOUT": "1s"}, "WIRESUM_MPI_TIMEOUT must be a whole number"),
        ("types", {"WIRESUM_EXACT": "maybe"}, "WIRESUM_EXACT must be 1 or 0"),
        ("types", {"WIRESUM_PYTHON": "/no/python"}, "/no/python: No such file"),
        ("types", {"WIRESUM_CONTROLLER": "unix:/no/one", "WIRESUM_MPI_TIMEOUT": "3"}, "/no/one"),
    ],
)
def test_a_failure_ends_the_program_and_says_why(mpi, library, scenarios, scenario, env, words):
    assert words in mpi.fails(scenarios, scenario, library=library, env=CARRY_ALL | env, ranks=2)


@slow
def test_a_rank_without_the_library_is_noticed(mpi, library, scenarios):
    command = ["env", f"LD_PRELOAD={library}", scenarios, "types", ":", "-n", 1, scenarios, "types"]
    errors = mpi.fails(*command, env={"WIRESUM_MPI_TIMEOUT": "1"}, ranks=1)
    assert "some rank has not loaded the library" in errors


@slow
def test_the_other_mpis_library_is_refused(mpi, scenarios):
    other = Mpi({"openmpi": "mpich", "mpich": "openmpi"}[mpi.name], mpi.wiresum)
    errors = mpi.fails(scenarios, "types", library=other.library(), ranks=1)
    assert "which this program does not use" in errors


@slow
@only_open_mpi
@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")
def test_an_interpreter_that_loads_mpi_late(mpi, library):
    script = "from mpi4py import MPI; import array; x = array.array('i', [1]); "
    script += "MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, x); assert x[0] == 3"
    report = mpi.passes(sys.executable, "-c", script, library=library, env=CARRY_ALL)[1]
    assert report == {("MPI_Allreduce", "carried"): 1}


@slow
@only_open_mpi
def test_lammps_gives_its_usual_output(mpi, library):
    needs("lmp")
    Path(mpi.wiresum.folder, "in.melt").write_text(MELT)
    command = ["lmp", "-log", "none", "-in", "in.melt"]
    ours, report = mpi.passes(*command, library=library, env=CARRY_ALL)
    theirs = mpi.passes(*command)[0]
    tables = [re.search(r"(?s)Step(.*)Loop time", text)[1].split()[5:] for text in (ours, theirs)]
    assert len(tables[0]) == 36
    assert list(map(float, tables[0])) == pytest.approx(list(map(float, tables[1])), rel=1e-7)
    assert report["MPI_Allreduce", "carried"] > 50
