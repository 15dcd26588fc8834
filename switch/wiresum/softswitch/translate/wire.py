"""Moves fields between their variables and network byte order."""

from collections.abc import Iterator, Sequence

from .function import Function
from .model import Header, limb_count
from .values import Value, stored


def _pieces(value: Value, width: int) -> Iterator[tuple[str, int]]:
    """A wide value's limbs with their widths, most significant first."""
    for index in reversed(range(limb_count(width))):
        yield f"{value.text}[{index}]", min(64, width - 64 * index)


def unpack(function: Function, header: Header, source: str) -> None:
    offset = 0
    for field in header.fields.values():
        place = function.place(field)
        if field.width > 64 and field.width % 64 == 0 and offset % 8 == 0:
            limbs = field.width // 64
            step = f"out[i] = load_bytes(in + 8 * ({limbs - 1} - i), 8)"
            loop = function.definitions.loop(["uint64_t *out", "const uint8_t *in"], limbs, step)
            function.emit(f"{loop}({place.text}, {source} + {offset // 8});")
            offset += field.width
        elif field.width:
            narrow = [(place.text, field.width)]
            for text, width in _pieces(place, field.width) if field.width > 64 else narrow:
                function.emit(f"{text} = load_bits({source}, {offset}, {width});")
                offset += width


def pack(function: Function, values: Sequence[tuple[Value, int]], target: str) -> None:
    """Write unsigned values of the given widths end to end, padding the last byte with zeros."""
    packer = _Packer(function, target)
    for value, width in values:
        if width <= 64:
            packer.add_word(function.arithmetic.word(value), width)
        else:
            limbs = function.arithmetic.limbs(value, limb_count(width))
            packer.add_limbs(stored(limbs, width), width)
    packer.flush()


class _Packer:
    """Gathers narrow fields into words, to store eight bytes at a time."""

    def __init__(self, function: Function, target: str) -> None:
        self._function = function
        self._target = target
        self._stored_bytes = 0
        self._terms: list[str] = []
        self._pending_bits = 0

    def add_word(self, text: str, width: int) -> None:
        room = 64 - self._pending_bits
        if width > room:
            self.add_word(f"({text} >> {width - room})", room)
            self.add_word(text, width - room)
        elif width:
            self._terms.append(f"{text} << {room - width}")
            self._pending_bits += width
            if self._pending_bits == 64:
                self.flush()

    def add_limbs(self, value: Value, width: int) -> None:
        if width % 64 or self._pending_bits % 8:
            for piece in _pieces(value, width):
                self.add_word(*piece)
            return
        self.flush()
        limbs = width // 64
        step = f"store_bytes(out + 8 * i, in[{limbs - 1} - i], 8)"
        loop = self._function.definitions.loop(["uint8_t *out", "const uint64_t *in"], limbs, step)
        self._function.emit(f"{loop}({self._target} + {self._stored_bytes}, {value.text});")
        self._stored_bytes += 8 * limbs

    def flush(self) -> None:
        if self._terms:
            count, word = (self._pending_bits + 7) // 8, " | ".join(self._terms)
            position = f"{self._target} + {self._stored_bytes}"
            self._function.emit(f"store_bytes({position}, {word}, {count});")
            self._stored_bytes += count
            self._terms, self._pending_bits = [], 0
