"""Holds the source and the manual to the rules in docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
LAYERS = re.findall(r"(?m)^\| `(\w+)/` \| `wiresum", ARCHITECTURE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def layer_of(module):
    child = module.split(".")[1:2]
    owners = [name for name in LAYERS if child and (ROOT / name / "wiresum" / child[0]).is_dir()]
    return owners[0] if owners else "hostlib"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_table_lists_every_folder():
    assert set(LAYERS) == {path.parent.name for path in ROOT.glob("*/wiresum")}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_above_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    breaches = [
        f"{path.relative_to(ROOT)} imports {module}"
        for path in (ROOT / layer).rglob("*.py")
        for module in imports(path)
        if module.partition(".")[0] == "wiresum" and layer_of(module) not in allowed
    ]
    assert breaches == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\((docs/[\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {f"docs/{page.name}" for page in PAGES[1:]}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
