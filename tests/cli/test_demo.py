import os
import re

import numpy as np
import pytest

from support.stock_buffers import build_stock_buffers
from wiresum.cli.demo.check import share_of_bound
from wiresum.cli.demo.model import Network
from wiresum.cli.demo.traffic import LinkTraffic, compare_links
from wiresum.controller.reports import LinkLoad, RankStatus, Tree, TreeLink, TreeNode

NOBODY = 65534
# The right to read is kept, since Python and the checkout may lie in root's home.
READING = "-all,+dac_read_search"
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
AS_NOBODY += [f"--{caps}={READING}" for caps in ("inh-caps", "ambient-caps", "bounding-set")]
AS_NOBODY += ["--securebits=+no_setuid_fixup"]


@pytest.mark.slow
def test_an_ordinary_users_demo_fits_80_columns_and_cleans_up(wiresum):
    stock = {"LD_PRELOAD": build_stock_buffers(wiresum.folder), "HOME": str(wiresum.folder)}
    if is_root := os.geteuid() == 0:
        for folder in (wiresum.folder, wiresum.runtime):
            os.chown(folder, NOBODY, NOBODY)
    result = wiresum("demo", prefix=AS_NOBODY if is_root else [], env=stock)
    assert (result.returncode, result.stderr) == (0, "")
    lines = result.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert sum(line.startswith("ok") for line in lines) == 3
    assert re.search("urgent took .* from busy1 on s1", result.stdout)
    assert re.search(r"urgent kept \d+% of the [1-9]\d* Mbit/s", result.stdout)
    assert all(word in result.stdout for word in ("embedded", "spine", "Slots", "(computed)"))
    assert wiresum.files_left() == []


@pytest.mark.slow
def test_the_demo_measures_links_and_computes_a_servers_load(wiresum):
    report = wiresum.json("demo", "--topology", "leafspine:1,2,2")
    assert (report["switch"], report["within_bound"], report["same_bits"]) == (
        "embedded",
        True,
        True,
    )
    losses = report["ranks"][0]["losses"]
    assert losses[-1] < losses[0]
    once = report["steps"] * report["gradient_bytes"]
    links = {link["a"]: link for link in report["links"]}
    copies = {name: link["computed_server_bytes_each_way"] / once for name, link in links.items()}
    assert copies == {"h1": 3, "h2": 1, "h3": 1, "h4": 1, "leaf1": 2, "leaf2": 2}
    assert all(once < link["measured_bytes_from_a"] < 1.5 * once for link in links.values())
    for stage, first in (("speeds_together", "urgent"), ("speeds_after_raise", "busy1")):
        others = report["contest"][stage]
        assert others.pop(first) > sum(others.values())


@pytest.mark.parametrize(("error", "passes"), [(0, True), (1e-6, False), (np.nan, False)])
def test_the_check_notices_one_wrong_element(error, passes):
    parts = [Network(units=5).gradient(step=0, rank=rank)[1] for rank in range(3)]
    total = np.sum(parts, axis=0, dtype=np.float64).astype(np.float32)
    total[-1] += error
    assert (share_of_bound(total, parts) <= 1) == passes


def test_traffic_outside_the_tree_is_shown_and_parallel_cables_add_up():
    root = TreeNode("s1", "embedded", None, (), (RankStatus(0, "h1", "left"),), quota=0, tree=0)
    sent = {"h1 s1": 5, "s1 h1": 6, "s1 s2": 0, "s2 s1": 7, "s1 s3": 0, "s3 s1": 0}
    loads = [LinkLoad(*ends.split(), count, packets=1) for ends, count in sent.items()]
    loads.append(LinkLoad("s2", "s1", 2, packets=1))
    tree = Tree("job", "s1", (root,), (1.0,), "h1", (TreeLink("h1", "s1", None, None, 0.0),))
    assert compare_links(tree, loads, 100) == [
        LinkTraffic("h1", "s1", 5, 6, 0),
        LinkTraffic("s2", "s1", 9, 0, 0),
    ]
