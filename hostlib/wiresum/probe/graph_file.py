"""Writes a survey as the graph file that the planner reads."""

import json

import yaml

from wiresum.probe.survey import Survey

_VERSION = 1
_NOTE = "# Measured by wiresum probe. The switches are inferred, and rates are of the payload.\n"


def graph_file(survey: Survey, suffix: str) -> str:
    """JSON if the suffix says so, else YAML."""
    nodes = dict.fromkeys(link.source for link in survey.links)
    content = {
        "version": _VERSION,
        "hosts": survey.hosts,
        "switches": [name for name in nodes if name not in survey.hosts],
        "links": [
            {
                "from": link.source,
                "to": link.target,
                "rate": f"{link.rate * survey.payload_share / 1e6:.4g}mbit",
                "delay": f"{link.delay * 1e6:.0f}us",
            }
            for link in survey.links
        ],
    }
    if suffix.lower() == ".json":
        return json.dumps(content, indent=2) + "\n"
    return _NOTE + yaml.safe_dump(content, sort_keys=False, default_flow_style=None)
