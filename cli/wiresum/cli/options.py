"""The options that several commands share, each declared once."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wiresum import InputError

if TYPE_CHECKING:
    from wiresum.testbed import FabricOptions


def _quantity(parser: str, bare_unit: str = "") -> Callable[[str], Any]:
    """A parser from the topology package, which is loaded only if the option is given."""

    def parse(text: str) -> Any:
        from wiresum.controller import topology

        unit = "" if text.rstrip()[-1:].isalpha() else bare_unit
        try:
            return getattr(topology, parser)(text + unit)
        except InputError as error:
            raise typer.BadParameter(str(error)) from None

    return parse


def size_option(meaning: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="SIZE", parser=_quantity("parse_size"), help=meaning)


def time_option(meaning: str) -> Any:
    """A time with its unit. A bare number is seconds."""
    return typer.Option(metavar="TIME", parser=_quantity("parse_time", "s"), help=meaning)


def file_option(meaning: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="FILE", help=meaning)


def workers_option(meaning: str, *, least: int) -> Any:
    return typer.Option("-n", "--workers", metavar="N", min=least, help=meaning)


def names(option: str, given: str, choices: Sequence[str] = ()) -> list[str]:
    """The items of a list with commas, each once and, if there are `choices`, among those."""
    items = [item.strip() for item in given.split(",")]
    for item in items:
        if choices and item not in choices:
            raise InputError(f"{option} takes {', '.join(choices)}, not {item!r}")
        if items.count(item) > 1:
            raise InputError(f"{option} names {item!r} twice")
    return items


def host_names(given: str | None) -> list[str] | None:
    """What --hosts names, in rank order. A name may come again."""
    return None if given is None else [name.strip() for name in given.split(",")]


def hosts_option(meaning: str, default: str) -> Any:
    return typer.Option(metavar="h1,h3", help=f"{meaning} [default: {default}]")


def plot_option(subject: str) -> Any:
    return file_option(f"Draw {subject} as SVG, PNG or PDF.")


def _chance(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise typer.BadParameter("give a chance from 0 to 1, such as 0.01") from None


def _probability(verb: str) -> Any:
    return typer.Option(
        metavar="P", parser=_chance, help=f"The chance that a link {verb} a packet, each way."
    )


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
TopologyFile = Annotated[str, file_option("The cluster's topology file.")]
Memory = Annotated[
    int | None,
    size_option("Each switch's memory for aggregation. [default: 10MB]"),
]
Slots = Annotated[
    int | None, typer.Option(metavar="K", min=0, help="Each switch's slots, instead of --memory.")
]
Policy = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="How jobs share slots and links: preemptive, fcfs, static, atp, switchml or a "
        "plug-in. [default: preemptive]",
    ),
]
MaxPriority = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=0,
        help="The highest priority that jobs get by asking. 'wiresum priority' may give more.",
    ),
]
Congestion = Annotated[
    str | None,
    typer.Option(metavar="NAME,...", help="Compare congestion controls: reno, dctcp and mlcc."),
]
Rate = Annotated[
    int | None,
    typer.Option(
        "--rate",
        metavar="RATE",
        parser=_quantity("parse_rate"),
        help="The rate of links that have none, such as 100mbit.",
    ),
]
Metrics = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Serve Prometheus metrics there.")
]
TlsCert = Annotated[Path | None, file_option("Listen with TLS and this PEM certificate.")]
TlsKey = Annotated[Path | None, file_option("The certificate's PEM key.")]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Listen beyond loopback and let anybody in.")
]


SWITCH_TOKEN = "WIRESUM_SWITCH_TOKEN"


def token_file(whose: str, variable: str) -> Any:
    return file_option(f"Holds {whose} token. [default: ${variable}]")


@dataclass(frozen=True)
class FabricFlags:
    """The fabric options as typed. None leaves the choice to `wiresum.testbed`."""

    topology: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="A file, star:HOSTS, leafspine:SPINES,LEAVES,HOSTS_PER_LEAF or fattree:K. "
            "[default: leafspine:2,2,2]",
        ),
    ] = None
    fabric: Annotated[
        Literal["local", "mininet"] | None,
        typer.Option(help="Processes on loopback, or Mininet, which needs root. [default: local]"),
    ] = None
    switch: Annotated[
        Literal["embedded", "bmv2"] | None,
        typer.Option(help="What runs the P4 program. [default: embedded]"),
    ] = None
    memory: Memory = None
    slots: Slots = None
    policy: Policy = None
    rate: Rate = None
    mtu: Annotated[int | None, typer.Option(metavar="BYTES", help="The links' MTU.")] = None
    loss: Annotated[float | None, _probability("drops")] = None
    duplicate: Annotated[float | None, _probability("duplicates")] = None
    reorder: Annotated[float | None, _probability("reorders")] = None
    seed: Annotated[int | None, typer.Option(metavar="S", help="Seeds the links' faults.")] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def options(self, **defaults: Any) -> "FabricOptions":
        from wiresum.testbed import FabricOptions

        warn_of_stale_program()
        return FabricOptions(**defaults | self.given())


def warn_of_stale_program() -> None:
    from wiresum.p4.compile import is_stale

    if is_stale():
        print(
            "wiresum: the P4 has changed, but its last build runs: try 'make p4'", file=sys.stderr
        )


def with_fabric_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of `FabricFlags` in place of the command's `flags` parameter."""
    fields = inspect.signature(FabricFlags).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "flags"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *fields.values())]

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        flags = FabricFlags(**{name: values.pop(name) for name in fields})
        command(flags=flags, **values)

    gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gather.__annotations__ = {p.name: p.annotation for p in parameters}
    return gather
