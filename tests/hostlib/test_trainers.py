"""The recipes of docs/trainers.md train, save and resume, and follow Gloo's loss."""

import importlib.util
import re
from typing import NamedTuple

import pytest

from support.guides import run_guide, run_script
from wiresum.controller.client import Client

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

STEPS_IN_EPOCH = 4
CHUNK_BYTES_AT_MOST = 1500
OFFLINE = {"HF_HUB_OFFLINE": "1"}


class Recipe(NamedTuple):
    script: str
    own_launcher: str
    parameters: int  # Those that get a gradient, since zeros are not sent.
    options_on_two_hosts: str = ""


def needs(*packages):
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


RECIPES = {
    ("transformers", "accelerate"): Recipe(
        "with_trainer", "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2", 15_328
    ),
    ("accelerate",): Recipe(
        "with_accelerate",
        "accelerate launch --multi_gpu --num_processes 2 --main_process_port 0",
        20_672,
    ),
    ("lightning",): Recipe("with_lightning", "python", 20_672, "--nodes 2 --devices 1"),
}


def losses_in(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (\S+)", output)}


def chunks_summed(fabric):
    with Client(fabric.controller) as client:
        names = [job.name for job in client.jobs(finished=True)]
        return {name: client.counters(name).total("completed") for name in names}


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param(recipe, marks=needs(*packages), id=recipe.script)
        for packages, recipe in RECIPES.items()
    ],
)
def test_a_run_that_is_saved_and_resumed_follows_an_unbroken_one_on_gloo(fabric, tmp_path, recipe):
    env = OFFLINE | {"WIRESUM_CONTROLLER": fabric.controller, "HF_HOME": str(tmp_path / "hub")}

    def train(launcher, folder, options):
        """The losses, and how many steps' gradients the switches' counters can account for."""
        before = chunks_summed(fabric)
        script = f"examples/trainers/{recipe.script}.py"
        output = run_script(f"{launcher} {script} {tmp_path / folder} {options}", env)
        chunks = sum(count for job, count in chunks_summed(fabric).items() if job not in before)
        return losses_in(output), chunks * CHUNK_BYTES_AT_MOST // (4 * recipe.parameters)

    on_two_hosts, options = "wiresum run -n 2 --hosts h1,h2 -- python", recipe.options_on_two_hosts
    expected, carried = train(on_two_hosts, "gloo", f"{options} --backend gloo --epochs 4")
    assert (list(expected), carried) == (list(range(1, 4 * STEPS_IN_EPOCH + 1)), 0)
    assert expected[4 * STEPS_IN_EPOCH] < 0.9 * expected[1]

    first, carried = train(on_two_hosts, "ours", f"{options} --epochs 3")
    assert (len(first), carried >= len(first)) == (3 * STEPS_IN_EPOCH, True)

    rest, carried = train(recipe.own_launcher, "ours", "--epochs 4")
    assert STEPS_IN_EPOCH <= carried < 2 * STEPS_IN_EPOCH, "only the last epoch was left"
    assert rest | first == pytest.approx(expected, rel=1e-4)


@needs("transformers", "accelerate")
def test_the_guide_runs():
    assert len(losses_in(run_guide("trainers.md", OFFLINE))) == 4 * STEPS_IN_EPOCH
