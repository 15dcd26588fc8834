"""The documented Python names, and every call that their arguments allowed."""

import functools
import importlib
import inspect
import pydoc
import shutil
from inspect import Parameter

import pytest

from release import pins

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parse_parameters(text):
    return inspect.signature(eval(f"lambda {text}: None")).parameters


def broken_calls(old, new):
    """Why some call that fitted the parameters `old` would not mean the same with `new`."""
    by_position = [each for each in new.values() if each.kind in POSITIONAL]
    matched = set()
    for position, was in enumerate(old.values()):
        if was.kind in VARIADIC:
            if all(each.kind != was.kind for each in new.values()):
                yield f"{was} is gone"
            continue
        now = new.get(was.name)
        if was.kind in POSITIONAL:
            in_its_place = by_position[position] if position < len(by_position) else None
            now = in_its_place if was.kind == Parameter.POSITIONAL_ONLY else now
            if now is not in_its_place:
                yield f"{was.name} is no longer argument {position + 1}"
        if now is None:
            yield f"{was.name} is gone"
            continue
        matched.add(now.name)
        if now.kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{was.name} has become {now.kind.description}"
        if was.default is not Parameter.empty and now.default is Parameter.empty:
            yield f"{was.name} is no longer optional"
        elif was.default not in (Parameter.empty, ..., now.default):
            yield f"the default of {was.name} is {now.default!r}, not {was.default!r}"
    for now in new.values():
        if now.name not in matched and now.kind not in VARIADIC and now.default is Parameter.empty:
            yield f"{now.name} is new and required"


def attributes(cls):
    return {*dir(cls), *(name for base in cls.__mro__ for name in inspect.get_annotations(base))}


def losses(module, path, parameters, members, bases):
    try:
        thing = functools.reduce(getattr, path.split("."), module)
    except AttributeError:
        return ["it is gone"]
    if parameters is not None:
        now = dict(inspect.signature(thing).parameters)
        now.pop("self", None)
        return list(broken_calls(parse_parameters(parameters), now))
    if members is not None:
        return [f"{name} is gone" for name in members.split() if name not in attributes(thing)]
    classes = {base: pydoc.locate(base) for base in (bases or "").split()}
    return [f"it is no {base}" for base, cls in classes.items() if not issubclass(thing, cls)]


@pytest.mark.parametrize("name", pins.python_names())
def test_a_module_keeps_its_names_and_their_arguments(name, monkeypatch):
    if name == "wiresum.mpi":
        monkeypatch.setenv("MPI4PY_RC_INITIALIZE", "0")
        if not shutil.which("mpirun"):
            pytest.skip("MPI is not installed")
    module, entries = importlib.import_module(name), pins.python_names()[name]
    assert [f"{entry[0]}: {loss}" for entry in entries for loss in losses(module, *entry)] == []


def test_a_star_import_gives_the_librarys_names():
    names = {path.partition(".")[0] for path, *_ in pins.python_names()["wiresum"]}
    assert names - set(importlib.import_module("wiresum").__all__) == set()


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("x, op='sum', *, exact=None", True),
        ("x=None, op='sum', exact=True, lanes=32, **more", True),
        ("x, op='sum'", False),
        ("y, op='sum', *, exact=False", False),
        ("x, root=0, op='sum', *, exact=False", False),
        ("x, /, op='sum', *, exact=False", False),
        ("x, *, op='sum', exact=False", False),
        ("x, op='avg', *, exact=False", False),
        ("x, op='sum', *, exact", False),
        ("x, op='sum', *, exact=False, lanes", False),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(now, is_kept):
    released = parse_parameters("x, op='sum', *, exact=...")
    assert (not list(broken_calls(released, parse_parameters(now)))) == is_kept
