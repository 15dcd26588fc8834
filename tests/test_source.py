"""Holds the source and the manual to the rules in docs/contributing.md.

Every import counts here, including one inside a function, under TYPE_CHECKING or in a stub.
"""

import ast
import graphlib
import importlib
import importlib.util
import inspect
import re
import shutil
from functools import cached_property
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONTRIBUTING = (ROOT / "docs/contributing.md").read_text()
FOLDERS = re.findall(r"(?m)^\| `(\w+)/` \| `wiresum", CONTRIBUTING)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# Each lists its layers from the lowest up. Parts that share a line do not import each other.
LIBRARY_LAYERS = [
    "_errors _engine _core_plan _stats _torch_backend",
    "_arguments common",
    "rpc",
    "_job _calls",
    "probe",
    "_plans _operators _devices",
    "_communicator",
    "joining sansio mpi torch",
    "_autoload __init__",
]
CONTROLLER_LAYERS = [
    "controller.__init__ controller.topology controller.policies controller.reports",
    "controller.placement controller.client planner",
    "controller.core",
    "controller.planning controller.store controller.drivers",
    "controller.server",
    "controller.__main__ controller.private",
]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts[1:]
    return ".".join(parts).removesuffix(".__init__")


# Where a module has both a stub and a source, the source wins.
MODULES = {
    module_name(path): path
    for suffix in ("pyi", "py")
    for path in sorted(ROOT.glob(f"*/wiresum/**/*.{suffix}"))
}
TREES = {module: ast.parse(path.read_text()) for module, path in MODULES.items()}


def imported_by(module):
    package = module if MODULES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else base for name in names)


IMPORTS = sorted(
    {(module, other) for module in MODULES for other in imported_by(module) if other in MODULES}
)


def folder_of(module):
    return MODULES[module].relative_to(ROOT).parts[0]


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def breaches(is_allowed):
    return [
        f"{module} imports {other}" for module, other in IMPORTS if not is_allowed(module, other)
    ]


def public_names():
    page = (ROOT / "docs/public-surface.md").read_text()
    for module, cell in re.findall(r"(?m)^\| \[`(wiresum[\w.]*)`\]\S* \| (.*) \|$", page):
        yield pytest.param(module, re.findall(r"`(\w+)`", cell), id=module)


def is_documented(thing):
    """A dataclass or a NamedTuple without a docstring is given its signature as one."""
    text = thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)
    return bool(text) and not text.startswith(f"{getattr(thing, '__name__', '')}(")


def public_methods(cls):
    """With its properties, and what it inherits from our own classes."""
    for base in cls.__mro__:
        for name in vars(base) if is_within(base.__module__, "wiresum") else ():
            member = getattr(cls, name, None)
            is_code = inspect.isroutine(member) or isinstance(member, property | cached_property)
            if is_code and not name.startswith("_"):
                yield name, member


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_table_lists_every_folder():
    assert set(FOLDERS) == set(map(folder_of, MODULES))


def test_a_folder_imports_only_from_those_listed_before_it():
    height = {module: FOLDERS.index(folder_of(module)) for module in MODULES}
    assert breaches(lambda module, other: height[other] <= height[module]) == []


@pytest.mark.parametrize(
    ("folder", "layers"), [("hostlib", LIBRARY_LAYERS), ("controller", CONTROLLER_LAYERS)]
)
def test_a_layer_imports_only_from_lower_ones(folder, layers):
    height = {part: number for number, layer in enumerate(layers) for part in layer.split()}
    part_of = {}
    for module in (module for module in MODULES if folder_of(module) == folder):
        place = ".".join(MODULES[module].relative_to(ROOT).with_suffix("").parts[2:])
        part_of[module] = next((part for part in height if is_within(place, part)), place)
    assert set(part_of.values()) == set(height), "the layers must list each part, and no other"

    def is_allowed(module, other):
        above, below = part_of.get(module), part_of.get(other)
        return not (above and below) or above == below or height[below] < height[above]

    assert breaches(is_allowed) == []


def test_other_folders_import_no_private_module_of_the_library():
    def is_allowed(module, other):
        return folder_of(module) == "hostlib" or folder_of(other) != "hostlib" or "._" not in other

    assert breaches(is_allowed) == []


def test_no_modules_import_each_other_in_a_cycle():
    graph = graphlib.TopologicalSorter()
    for module, other in IMPORTS:
        # An import also runs the packages above its target, unless the importer is in them.
        packages = [name for name in MODULES if is_within(other, name)]
        graph.add(module, other, *(name for name in packages if not is_within(module, name)))
    graph.prepare()  # Its CycleError names the modules.


def test_every_package_opens_with_a_docstring():
    packages = {module.rpartition(".")[0] for module in MODULES} - {""}
    assert [name for name in sorted(packages) if not ast.get_docstring(TREES[name])] == []


@pytest.mark.parametrize(("module", "names"), list(public_names()))
def test_every_public_name_has_a_docstring(module, names, monkeypatch):
    if module == "wiresum.mpi":
        monkeypatch.setenv("MPI4PY_RC_INITIALIZE", "0")
        if not shutil.which("mpirun"):
            pytest.skip("MPI is not installed")
    imported = importlib.import_module(module)
    # A row also mentions methods and others' classes, and a constant cannot have a docstring.
    things = {name: getattr(imported, name, None) for name in names}
    things = {name: thing for name, thing in things.items() if callable(thing)}
    for name, cls in list(things.items()):
        if inspect.isclass(cls):
            things |= {f"{name}.{method}": member for method, member in public_methods(cls)}
    things[module] = imported
    assert [name for name, thing in things.items() if not is_documented(thing)] == []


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
