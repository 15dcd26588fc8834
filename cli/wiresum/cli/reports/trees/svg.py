"""A picture that needs no other program. Trees grow rightward, so a large job is only long."""

from collections.abc import Mapping
from html import escape

from wiresum.cli.reports.trees import labels
from wiresum.controller import reports

_MARGIN, _GAP, _ROW, _BOX_HEIGHT, _LETTER = 16, 40, 48, 38, 7.5
_STYLE = """
text { font: 12px monospace; fill: #555 }
.name { font-weight: bold; fill: #111 }
path { fill: none; stroke: #888; stroke-width: 1.5 }
.sums { fill: #dcecfb; stroke: #2b6cb0 }
.forwards { fill: white; stroke: #2b6cb0; stroke-dasharray: 4 3 }
.host { fill: #f1f1f1; stroke: #999 }
"""


def draw_svg(report: reports.Tree) -> str:
    trees = labels.split(report)
    drawn = [node for nodes in trees for node in nodes.values()]
    texts = [text for node in drawn for text in (node.switch, labels.role(node))]
    texts += [text for node in drawn for pair in labels.hosts(node).items() for text in pair]
    canvas = _Canvas(box_width=round(max(map(len, texts)) * _LETTER) + _MARGIN)
    title = f"job {report.job}" if report.job else "dry run"
    for number, nodes in enumerate(trees):
        canvas.caption(", ".join(filter(None, (title, labels.caption(report, number)))))
        canvas.branch(nodes, next(iter(nodes.values())), _MARGIN)
    return canvas.document()


class _Canvas:
    def __init__(self, box_width: int) -> None:
        self._box_width = box_width
        self._parts: list[str] = []
        self._right = self._bottom = _MARGIN

    def caption(self, text: str) -> None:
        self._text(_MARGIN, self._bottom + _MARGIN, text, "name")
        self._right = max(self._right, _MARGIN + round(len(text) * _LETTER))
        self._bottom += 2 * _MARGIN

    def branch(self, nodes: Mapping[str, reports.TreeNode], node: reports.TreeNode, x: int) -> int:
        """Draws a switch and all below it. Returns the height of the switch's middle."""
        edge, next_x = x + self._box_width, x + self._box_width + _GAP
        rows = [self.branch(nodes, nodes[child], next_x) for child in node.children]
        for host, ranks in labels.hosts(node).items():
            rows.append(self._bottom + _BOX_HEIGHT // 2)
            self._box(next_x, rows[-1], "host", host, ranks)
            self._bottom += _ROW
        y = (rows[0] + rows[-1]) // 2
        self._parts += [f'<path d="M{edge} {y}h{_GAP // 2}V{row}H{next_x}"/>' for row in rows]
        self._box(x, y, "sums" if node.quota else "forwards", node.switch, labels.role(node))
        return y

    def document(self) -> str:
        width, height = self._right + _MARGIN, self._bottom + _MARGIN
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
                f'viewBox="0 0 {width} {height}">',
                f"<style>{_STYLE}</style>",
                f'<rect width="{width}" height="{height}" fill="white"/>',
                *self._parts,
                "</svg>",
            ]
        )

    def _box(self, x: int, y: int, kind: str, name: str, detail: str) -> None:
        self._parts.append(
            f'<rect class="{kind}" x="{x}" y="{y - _BOX_HEIGHT // 2}" '
            f'width="{self._box_width}" height="{_BOX_HEIGHT}" rx="5"/>'
        )
        self._text(x + _MARGIN // 2, y - 3, name, "name")
        self._text(x + _MARGIN // 2, y + 12, detail, "detail")
        self._right = max(self._right, x + self._box_width)

    def _text(self, x: int, y: int, text: str, kind: str) -> None:
        ascii_text = escape(text).encode("ascii", "xmlcharrefreplace").decode()
        self._parts.append(f'<text class="{kind}" x="{x}" y="{y}">{ascii_text}</text>')
