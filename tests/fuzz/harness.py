"""Runs one of `parsers` under atheris: `python harness.py NAME [libFuzzer's options] CORPUS`."""

import contextlib
import gc
import logging
import random
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import FunctionType

import atheris
from parsers import PARSERS, check
from words import change_a_word


def instrument(parser, seeds):
    """Only the modules that the seeds pass through, since all of them would take long."""
    modules = set()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals.get("__name__", "")))
    for seed in seeds:
        check(parser, seed)
    sys.setprofile(None)
    for each in gc.get_objects():
        name = each.__globals__.get("__name__", "") if type(each) is FunctionType else ""
        if name.startswith("wiresum.") and name in modules:
            atheris.instrument_func(each)


def mutate(content, longest, seed):
    chance = random.Random(seed)
    if chance.random() < 0.5:
        return atheris.Mutate(content, longest)
    return change_a_word(content, chance)[:longest]


def main(name, *options):
    [parser] = (each for each in PARSERS if each.__name__ == name)
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        seeds = list(PARSERS[parser]())
    for number, seed in enumerate(seeds):
        Path(options[-1], f"seed{number}").write_bytes(seed)
    instrument(parser, seeds)
    # These override the options, since a seed must fit whole and a parser must answer quickly.
    limits = [f"-max_len={max(map(len, seeds)) + 8192}", "-len_control=0", "-timeout=60"]
    atheris.Setup([name, *options, *limits], partial(check, parser), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
