"""Every parser takes its seeds, and stands some changes to them. This needs no fuzzer."""

import random

import pytest

from fuzz.parsers import PARSERS, check
from fuzz.words import change_a_word


@pytest.mark.slow
@pytest.mark.parametrize("parser", PARSERS, ids=lambda parser: parser.__name__)
def test_the_seeds_are_accepted_and_changes_do_no_harm(parser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seeds, chance = list(PARSERS[parser]()), random.Random(0)
    for seed in seeds:
        parser(seed)
    for _ in range(100):
        check(parser, change_a_word(chance.choice(seeds), chance))
