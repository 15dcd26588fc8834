"""Turns tabs into spaces, since YAML allows no tab in an indent."""

import itertools
import re

from wiresum.common.files import MAX_DEPTH, MAX_VALUES

QUOTED = r"""(?<![^\s\[{,:])(?:"[^"\n]*+"|'[^'\n]*+')"""

_WIDTHS = (8, 4, 2)
_INDENT_WITH_TAB = re.compile(r"^[ -]*+\t", re.MULTILINE)
_LINE = re.compile(r"^([ \t]*+)((?:-(?:[ \t]++|$))*+)([^\n]*)(?<=[^\n])", re.MULTILINE)
_QUOTED_OR_COMMENT = re.compile(rf"{QUOTED}|(?<!\S)#.*")
_OPENS_A_BLOCK = re.compile(r"(?:^|:)(?:\s*+[&!]\S{1,99}+){0,2}$")
_KEY = re.compile(r"[^\[{]*?:(?:\s|$)")

_Block = tuple[int, bool]
"""A column, and whether a list is there. A list may stand in the column of its own key."""


def expand_tabs(text: str) -> str:
    """A tab gets the width at which the file's indents line up, as they did in its editor."""
    if not _INDENT_WITH_TAB.search(text):
        return text.expandtabs()
    bare = _QUOTED_OR_COMMENT.sub(lambda match: "" if match[0][0] == "#" else "_", text)
    return text.expandtabs(_width(bare))


def _width(text: str) -> int:
    """Follows the open blocks at each width, and drops a width once a line fits none of them."""
    open_blocks: dict[int, list[_Block]] = {width: [] for width in _WIDTHS}
    brackets, may_nest = 0, True
    for line in itertools.islice(_LINE.finditer(text), MAX_VALUES):
        indent, dashes, rest = line.groups()
        in_brackets, has_key = brackets > 0, bool(_KEY.match(rest))
        brackets += rest.count("[") + rest.count("{") - rest.count("]") - rest.count("}")
        if in_brackets or not (dashes or has_key):
            continue
        fitting = {}
        for width, blocks in open_blocks.items():
            started = _blocks_of((indent + dashes).expandtabs(width), has_key)
            if started[0] in blocks:
                fitting[width] = blocks[: blocks.index(started[0])] + started
            elif may_nest and started[:1] > blocks[-1:]:
                fitting[width] = blocks + started
        open_blocks = fitting or open_blocks
        if len(fitting) <= 1 or len(next(iter(fitting.values()))) > MAX_DEPTH:
            break
        may_nest = bool(_OPENS_A_BLOCK.search(rest.rstrip()))
    return next(iter(open_blocks))


def _blocks_of(start: str, has_key: bool) -> list[_Block]:
    """The blocks that a line adds to, from its indent and dashes."""
    lists = [(column, True) for column, char in enumerate(start) if char == "-"]
    return [*lists, (len(start), False)] if has_key else lists
