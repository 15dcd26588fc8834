"""docs/lab.md, run as it is written."""

import re

import pytest

from support.guides import ROOT, run_script
from support.tshark import needs_tshark


@pytest.mark.slow
@pytest.mark.timeout(400)
@needs_tshark
def test_the_lab(tmp_path):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/lab.md").read_text())
    script = f"cd {tmp_path}; ln -s {ROOT}/examples .\n" + "echo ====\n".join(blocks)
    _, one_sum, wireshark, preemption, repair = run_script(script, timeout=380).split("====\n")

    assert len(re.findall(r"h\d>s1 .* contribution 1 ", one_sum)) >= 3
    assert len(re.findall(r"s1>h\d .* result 1 .* of 0-2 to-all by-switch \[111 ", one_sum)) == 3
    assert re.search(r"WIRESUM 1514 job \d+ result 1 .* by-switch \[111 ", wireshark)

    # The background's sum leaves the switch only once the urgent job's packet has entered.
    assert re.search(
        r"(?s)h1>s1 +1514 B  job (\d+) contribution 1 "
        r".*h[23]>s1 +1514 B  job (?!\1 )(\d+) contribution 1 [^\n]*\n"
        r"[^\n]*s1>h1 +1514 B  job \1 contribution 1 rank 1>1 of 1 \[10 "
        r".*job \2 result 1 [^\n]* by-switch \[11 "
        r".*h1>s1 +1514 B  job \1 result 1 rank 1>1 of 0-1 to-all \[11 ",
        preemption,
    ), preemption

    assert re.search(r"(?s) collect .* piece [^\n]* repair ", repair), repair
    assert re.search(r" result .*\[11 ", repair), repair
