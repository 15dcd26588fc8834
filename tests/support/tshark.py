"""Real tshark with our dissector, and none of the user's own settings or plugins."""

import os
import shutil
import subprocess

import pytest

from wiresum.testbed.packets.dissector import dissector

needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")


def dissect(pcap, *fields, options=()):
    """For each frame, the text of these fields. Fails if tshark finds fault with the Lua."""
    script = pcap.with_name("wiresum.lua")
    script.write_text(dissector())
    asked = [*fields, "_ws.lua.error"]
    command = ["tshark", "-n", "-X", f"lua_script:{script}", "-r", pcap, "-T", "fields", *options]
    result = subprocess.run(
        [*command, *(f"-e{field}" for field in asked)],
        env={"PATH": os.environ["PATH"], "HOME": str(pcap.parent)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    if "aren't valid" in result.stderr and os.geteuid() == 0 and not _runs_lua(pcap):
        pytest.skip("this tshark runs no Lua as root")
    assert (result.returncode, "Lua" in result.stderr) == (0, False), result.stderr
    rows = [dict(zip(asked, line.split("\t"), strict=True)) for line in result.stdout.splitlines()]
    assert {row.pop("_ws.lua.error") for row in rows} <= {""}
    return rows


def _runs_lua(pcap):
    script = pcap.with_name("hello.lua")
    script.write_text('print("hello from Lua")')
    command = ["tshark", "-X", f"lua_script:{script}", "-r", pcap, "-c", "1"]
    return "hello from Lua" in subprocess.run(command, capture_output=True, text=True).stdout
