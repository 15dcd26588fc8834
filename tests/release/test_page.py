"""docs/public-surface.md mentions what is pinned."""

import re
from pathlib import Path

import pytest

from release import pins

PAGE = (Path(__file__).parents[2] / "docs/public-surface.md").read_text()


def unmentioned(names, text=PAGE):
    assert names
    return [name for name in names if f"`{name}`" not in text]


@pytest.mark.parametrize("module", pins.python_names())
def test_each_python_name_is_in_its_modules_row(module):
    rows = [row for row in PAGE.splitlines() if f"`{module}`" in row.partition(" | ")[0]]
    names = {path.partition(".")[0] for path, *_ in pins.python_names()[module]}
    assert unmentioned(names, "\n".join(rows)) == []


def test_the_commands():
    assert unmentioned([command.split()[-1] for command in pins.read("flags.txt")]) == []


def test_the_variables():
    text = " ".join(pins.lines("environment.txt"))
    assert unmentioned(re.findall(r"(WIRESUM_\w+?)(?:_FILE)?\b", text)) == []


def test_the_services():
    service = "wiresum.v1.Controller"
    methods = [form.partition("(")[0] for form in pins.read("protobuf.txt")[f"service {service}"]]
    assert unmentioned([service, *methods, *pins.read("metrics.txt")]) == []


def test_the_entry_points_and_extras():
    groups = pins.read("entry-points.txt")
    names = [name for names in groups.values() for name in names]
    assert unmentioned([*names, *groups.keys() - {"extras"}]) == []


def test_the_stored_formats():
    formats = PAGE.partition("## Files")[2].lower().replace("-", "")
    assert [f.name for f in pins.STORED.iterdir() if f.name.split("-")[0] not in formats] == []
