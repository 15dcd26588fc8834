"""Changes whole words. A changed byte mostly breaks the syntax, and reaches nothing behind it."""

import re

_NUMBERS = [
    *b"0 1 2 3 -1 0.5 255 65536 4294967296 18446744073709551616".split(),
    *(b"1e-99", b"1e99", b"5e-324", b"1e308", b"NaN", b"Infinity", b"9" * 400, b"9" * 5000),
]
_TEXTS = rb'"" "@" "\u001b" "\u0000" "\ud800" "\n" "0x7fffffffffff" "-0x1" null'.split()
_OTHERS = [
    *b"true [] {} [[]] [0] ~ @ *a &a << 223.255.255.255 1.0.0.0".split(),
    *(b"", b"\x1b", b"\xff", "\N{SUPERSCRIPT TWO}".encode(), b"[" * 5000),
]
# Each kind of part, and odd values for it.
_KINDS = {
    rb"[0-9]+(?:\.[0-9]+)?": _NUMBERS,
    rb'"(?:[^"\\\n]|\\.)*"': _TEXTS,
    rb"[\w.+-]+": _NUMBERS + _TEXTS + _OTHERS,
    rb"\[[^][]*\]|\{[^{}]*\}": _OTHERS,
    rb"(?m)^.*\n": [b""],
}


def change_a_word(content, random):
    """Replaces a number, a word, a bracket or a line by another of its kind, or by an odd value."""
    pattern, odd = random.choice(list(_KINDS.items()))
    if not (parts := list(re.finditer(pattern, content))):
        return content + random.choice(odd)
    old = random.choice(parts)
    new = random.choice([random.choice(parts)[0], random.choice(odd)])
    return content[: old.start()] + new + content[old.end() :]
