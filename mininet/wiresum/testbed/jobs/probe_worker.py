"""A probe's worker. Rank 0 prints each step, and then the survey, as a line of JSON."""

import json
import sys
from dataclasses import asdict

from wiresum import Error
from wiresum.joining import join_probe
from wiresum.probe.survey import Settings


def _say(value: object) -> None:
    print(json.dumps(value), flush=True)


if __name__ == "__main__":
    try:
        if survey := join_probe(Settings(**json.loads(sys.argv[1])), _say):
            _say(asdict(survey))
    except Error as error:
        sys.exit(str(error))
