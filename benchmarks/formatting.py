"""Words figures as docs/measurements.md has them."""

from collections.abc import Iterable, Sequence


def markdown_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (heading, *rows))
    return "\n".join([head, "|---" * len(heading) + "|", *body])


def duration(seconds: float) -> str:
    scale, unit = next(each for each in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= each[0])
    return f"{seconds / (scale or 1e-6):.3g} {unit}"
