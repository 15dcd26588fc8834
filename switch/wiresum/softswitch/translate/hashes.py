"""Hashes and checksums over lists of fields."""

from collections.abc import Iterator
from contextlib import contextmanager

from .crc import crc_factors, crc_tables
from .definitions import literal
from .function import Function
from .model import Json, limb_count, unsupported
from .values import Value, binary, constant, stored, truncated
from .wire import pack

# The reflected polynomial, and the value that both starts and inverts the remainder.
_CRCS = {"crc16": (0xA001, 0), "crc32": (0xEDB88320, 0xFFFFFFFF)}
_PLAIN = ("csum16", "xor16", "identity")
_LONGEST_FIXED_CRC = 256  # bytes


def _algorithm(function: Function, name: str, length: int | None = None) -> str:
    """The hash of `input`, which has `length` bytes, or else `input_bytes`."""
    arguments = f"input, {length or 'input_bytes'}"
    if name in _PLAIN:
        return f"{name}({arguments})"
    # P4Runtime cannot configure a custom CRC, so one keeps its default parameters.
    parameters = _CRCS.get(name.removesuffix("_custom"))
    if parameters is None:
        raise unsupported(f"the hash algorithm {name}")
    polynomial, inversion = parameters
    tables = function.definitions.array("uint32_t", "[8][256]", crc_tables(polynomial))
    if not length or length > _LONGEST_FIXED_CRC:
        return f"crc({tables}, {inversion}u, {arguments}) ^ {inversion}u"
    numbers = [literal(factor) for factor in crc_factors(polynomial, inversion, length)]
    factors = function.definitions.array("uint64_t", "[]", numbers)
    return f"fixed_crc({tables}, {factors}, {inversion}u, {arguments}) ^ {inversion}u"


def _input(function: Function, item: Json) -> tuple[Value, int, str]:
    """An input's value, its width, and the condition under which it is hashed."""
    if item["type"] == "hexstr":
        width = int(item["bitwidth"])
        return constant(int(item["value"], 16) % (1 << width)), width, "1"
    if item["type"] != "field":
        raise unsupported(f"a hash input of type {item['type']}")
    field = function.model.field(*item["value"])
    valid = function.is_valid(function.model.headers[item["value"][0]])
    return function.bits(field), field.width, function.arithmetic.word(valid)


@contextmanager
def calculation(function: Function, name: str) -> Iterator[Value]:
    """Open a block in which the named calculation's result is at hand."""
    document = {item["name"]: item for item in function.model.document["calculations"]}[name]
    inputs = [_input(function, item) for item in document["input"] if item["type"] != "payload"]
    with_payload = len(inputs) < len(document["input"])
    size = (sum(width for _, width, _ in inputs) + 7) // 8
    all_valid = " && ".join(dict.fromkeys(valid for _, _, valid in inputs)) or "1"
    with function.block():
        function.emit(f"uint8_t input[{size + 1}{' + DATAPATH_MAX_FRAME' * with_payload}];")
        function.emit(f"size_t input_bytes = {size};")
        with function.block(f"if ({all_valid})"):
            pack(function, [(value, width) for value, width, _ in inputs], "input")
        # BMv2 leaves the fields of invalid headers out.
        with function.block("else"):
            function.emit("size_t bits = 0;")
            for value, width, valid in inputs:
                limbs = function.arithmetic.limbs(value, limb_count(width))
                function.emit(f"if ({valid}) bits = append_bits(input, bits, {limbs}, {width});")
            function.emit("input_bytes = (bits + 7) / 8;")
        if with_payload:
            function.emit("if (rest_length) memcpy(input + input_bytes, rest, rest_length);")
            function.emit("input_bytes += rest_length;")
        digest = _algorithm(function, document["algo"])
        if not with_payload:
            digest = f"{all_valid} ? {_algorithm(function, document['algo'], size)} : {digest}"
        function.emit(f"uint64_t digest = {digest};")
        yield stored("digest", 64)


def _checksums(function: Function, direction: str) -> Iterator[tuple[Json, Value]]:
    for checksum in function.model.document["checksums"]:
        if checksum["type"] != "generic":
            raise unsupported(f"the checksum type {checksum['type']}")
        if checksum.get(direction, True):
            condition = checksum.get("if_cond")
            yield checksum, function.value(condition) if condition else constant(1)


def verify_checksums(function: Function) -> None:
    model, word = function.model, function.arithmetic.word
    for checksum, condition in _checksums(function, "verify"):
        applies = binary("and", function.is_valid(model.headers[checksum["target"][0]]), condition)
        with (
            function.block(f"if ({word(applies)})"),
            calculation(function, checksum["calculation"]) as digest,
        ):
            found = truncated(function.bits(model.field(*checksum["target"])), 64)
            with function.block(f"if ({word(binary('!=', digest, found))})"):
                function.assign(model.standard("checksum_error"), constant(1))


def update_checksums(function: Function) -> None:
    for checksum, condition in _checksums(function, "update"):
        with (
            function.block(f"if ({function.arithmetic.word(condition)})"),
            calculation(function, checksum["calculation"]) as digest,
        ):
            function.assign(function.model.field(*checksum["target"]), digest)
