from json import dumps
from pathlib import Path
from typing import Annotated

from wiresum.cli.options import Json, file_option


def timeline(
    output: Annotated[Path, file_option("Where to write it.", "-o", "--output")] = Path(
        "timeline.json"
    ),
    json: Json = False,
) -> None:
    """Write recent jobs, calls and preemptions as a trace for Perfetto.

    \b
    Example:
      wiresum timeline -o timeline.json
    """
    from wiresum.cli.connection import connect
    from wiresum.cli.files import require_writable, write_file
    from wiresum.cli.output import plural, show, show_json

    require_writable([output], [], None)
    with connect() as (client, switch):
        trace = client.timeline()
    write_file(output, dumps(trace, separators=(",", ":")).encode())
    kinds = [record.get("cat") for record in trace["traceEvents"]]
    jobs, calls = kinds.count("job"), kinds.count("call")
    if json:
        show_json(switch=switch, output=str(output), jobs=jobs, calls=calls)
    else:
        counts = f"{plural(jobs, 'job')} and {plural(calls, 'call')}"
        show(f"Wrote {counts} to {output}. Open it at https://ui.perfetto.dev.")
