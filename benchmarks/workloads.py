"""What the simulated benchmarks share."""

import json
import tempfile
from pathlib import Path
from typing import Any

from wiresum.p4 import STANDARD
from wiresum.testbed.simulator.workload import Workload, load_workload

EXAMPLES = Path(__file__).parents[1] / "examples/workloads"
IMAGES = Path(__file__).parents[1] / "docs/images"
PAYLOAD_BYTES, FRAME_BYTES = STANDARD.payload_bytes, STANDARD.frame_bytes


def workload(**content: Any) -> Workload:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.json")
        path.write_text(json.dumps(content))
        return load_workload(path)
