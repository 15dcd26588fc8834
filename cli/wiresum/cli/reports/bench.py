"""A benchmark's figures as text, in the columns of nccl-tests."""

from rich.console import RenderableType

from wiresum.bench.results import Result, Row
from wiresum.bench.run import Report
from wiresum.cli.output import heading, name_switch, plural, table

_COLUMNS = ["size", "count", "type", "redop", "time", "algbw", "busbw", "#wrong"]
_UNITS = ["(B)", "(elements)", "", "", "(us)", "(GB/s)", "(GB/s)", "", "", "(us)"]
_OUR_COLUMNS = ["spread", "cpu", "of limit", "on links", "ratio", "notes"]


def title(report: Report) -> str:
    links = f"{report.rate / 1e6:g} Mbit/s" if report.rate else "unshaped"
    hosts = len(set(report.hosts))
    workers = f"{report.workers} workers" + f" on {plural(hosts, 'host')}" * (
        hosts < report.workers
    )
    return (
        f"{report.collective}, {workers}, {report.topology} ({report.fabric}), "
        f"{name_switch(report.switch)}, {links}, MTU {report.mtu}"
    )


def describe(report: Report) -> list[RenderableType]:
    lines = [["", *_UNITS]]
    for row in report.rows:
        lines += [[name, *_cells(report, row, result)] for name, result in row.results.items()]
    parts: list[RenderableType] = [heading(title(report))]
    if report.bridged:
        parts.append("The peers had kernel bridges in place of the switches.")
    parts.append(table(["library"], _COLUMNS + _OUR_COLUMNS, lines))
    parts.append(
        "time: the median. spread: the range over the median. cpu: a rank's processor time. "
        "on links: the most that a host sent/received, in tensors. "
        "ratio: the peer's time over wiresum's."
    )
    return parts


def _cells(report: Report, row: Row, result: Result) -> list[str]:
    notes = [result.samples.algorithm, result.void and f"void: {result.void}"]
    return [
        str(row.size),
        str(row.count),
        report.datatype,
        report.op,
        f"{result.seconds * 1e6:.1f}",
        f"{result.algbw / 1e9:.5f}",
        f"{result.busbw / 1e9:.5f}",
        str(result.samples.wrong),
        f"{result.spread:.1%}",
        f"{result.cpu_seconds * 1e6:.1f}",
        "-" if result.share_of_limit is None else f"{result.share_of_limit:.1%}",
        "-" if result.most_sent is None else f"{result.most_sent:.2f}/{result.most_received:.2f}",
        "-" if result.ratio is None else f"{result.ratio:.2f}",
        "; ".join(filter(None, notes)),
    ]
