"""A worker on a testbed. Rank 0 prints each step, and then the survey, as a line of JSON."""

import json
import sys
from dataclasses import asdict

from wiresum import Error
from wiresum.probe.survey import Settings, take_part


def _say(value: object) -> None:
    print(json.dumps(value), flush=True)


if __name__ == "__main__":
    try:
        if survey := take_part(Settings(**json.loads(sys.argv[1])), _say):
            _say(asdict(survey))
    except Error as error:
        sys.exit(str(error))
