"""The epoch counts of TE-CCL here are from the results published with microsoft/TE-CCL."""

import json

import pytest

from wiresum import InputError
from wiresum.planner import InvalidPlanError, Method, teccl

NDV2 = {"name": "NDv2", "chassis": 2, "chunk_size": 0.0625}


def settings_for(folder, topology, **instance):
    path = folder / "input.json"
    sections = {"TopologyParams": topology, "GurobiParams": {}, "InstanceParams": instance}
    path.write_text(json.dumps(sections))
    return teccl.read_settings(path)


def check(folder, settings, output):
    (folder / "output.json").write_text(json.dumps(output))
    return teccl.check_output(settings, folder / "output.json")


@pytest.mark.parametrize(
    ("topology", "instance", "published", "bound"),
    [
        (NDV2, {}, 35, 35),
        (NDV2 | {"chunk_size": 6.25e-8}, {}, 1182, 1182),
        (NDV2 | {"chassis": 4, "chunk_size": 0.03125}, {}, 106, 99),
        (NDV2, {"collective": 2}, 227, 225),
        ({"name": "DGX2", "chassis": 2, "chunk_size": 0.03125}, {}, 31, 31),
        ({"name": "DGX2", "chunk_size": 3.125e-8}, {"epoch_duration": 1e-9}, 4006, 4006),
        ({"name": "Mesh", "side_length": 6, "chunk_size": 100}, {}, 18, 18),
    ],
)
def test_published_rows_reach_their_bound(tmp_path, topology, instance, published, bound):
    settings = settings_for(tmp_path, topology, **instance)
    schedule, output = teccl.solve(settings, Method())
    assert schedule.lower_bound_epochs == output["3-Epochs_Required"] == bound <= published
    assert check(tmp_path, settings, output).epochs == bound


@pytest.mark.parametrize(
    ("topology", "instance"),
    [
        ({"name": "AMD", "chassis": 2}, {}),
        (NDV2, {"switch_copy": False, "switch_to_gpu_link_on": True, "num_chunks": 2}),
        ({"name": "DGX1", "alpha": [0.01, 0]}, {"collective": 2, "num_chunks": 2}),
    ],
)
def test_other_settings_survive_the_output_format(tmp_path, topology, instance):
    settings = settings_for(tmp_path, topology, **instance)
    schedule, output = teccl.solve(settings, Method(), time_limit=2)
    assert check(tmp_path, settings, output).epochs == schedule.epochs


@pytest.mark.parametrize(
    ("topology", "gpus", "links"),
    [
        ({"name": "DGX1"}, 8, 32),
        ({"name": "DGX2"}, 32, 80),
        (NDV2, 15, 66),
        ({"name": "NDv2", "chassis": 4}, 32, 136),
        ({"name": "AMD"}, 16, 56),
        ({"name": "AMD", "chassis": 2}, 32, 208),
        ({"name": "Mesh"}, 16, 54),
    ],
)
def test_topologies_keep_their_quirks(tmp_path, topology, gpus, links):
    graph = settings_for(tmp_path, topology).graph
    assert (len(graph.hosts), len(graph.edges)) == (gpus, links)


def edit_flow(output, old, new):
    flows = output["7-Flows"]
    number = max(n for n, flow in enumerate(flows) if old in flow)
    flows[number] = new(flows[number])


DAMAGE = {
    "never gets|does not have": lambda output: output["7-Flows"].pop(),
    "does not have": lambda o: edit_flow(o, "8->1 in", lambda f: f.rpartition(" ")[0] + " 0"),
    "over capacity": lambda o: o["7-Flows"].append(next(f for f in o["7-Flows"] if "8->1 " in f)),
    "no link": lambda o: edit_flow(o, "8->1 in", lambda flow: flow.replace("8->1", "8->2")),
    "claims 34 epochs": lambda output: output.update({"3-Epochs_Required": 34}),
    "finish time": lambda output: output.update({"4-Collective_Finish_Time": 0.04}),
    "arrival time": lambda output: output["6-Demand_Met"].pop("GPU 1"),
    "no path": lambda output: output["8-Chunk paths"].popitem(),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_damaged_output_is_rejected(tmp_path, fault):
    settings = settings_for(tmp_path, NDV2)
    _, output = teccl.solve(settings, Method())
    DAMAGE[fault](output)
    with pytest.raises(InvalidPlanError, match=fault):
        check(tmp_path, settings, output)


def test_settings_without_effect_are_listed(tmp_path):
    topology = NDV2 | {"alpha": [1, 1], "option": 1}
    settings = settings_for(tmp_path, topology, epoch_duration=1, epoch_type=2, num_chunks=2)
    assert [key.split(".")[1] for key in settings.ignored] == ["alpha", "option", "epoch_type"]


@pytest.mark.parametrize(
    ("topology", "instance", "cause"),
    [
        ({"name": "ndv2"}, {}, "unknown topology 'ndv2'; did you mean 'NDv2'"),
        ({"chunk_size": 0}, {}, "chunk_size: '0' is not a size"),
        ({"alpha": [-1, 0]}, {}, r"alpha\[0\]: '-1' is not a delay"),
        ({"name": "NDv2", "chassis": 10**6}, {}, "would need about"),
        ({}, {"collective": 3}, "collective: '3' is not a whole number from 1 to 2"),
        ({}, {"epoch_type": 3}, "needs an 'epoch_duration'"),
        (NDV2, {"num_epochs": 30}, "horizon of 30 epochs is too short.* 35"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, topology, instance, cause):
    with pytest.raises(InputError, match=cause):
        teccl.solve(settings_for(tmp_path, topology, **instance), Method())
