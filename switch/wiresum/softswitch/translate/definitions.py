"""The constants and loops that the two functions of a program share."""

from collections.abc import Sequence

from .model import ones

# A loop over no more limbs than this costs less than a call.
_INLINE_LIMBS = 4
_NAME = "@"


def literal(number: int) -> str:
    return f"UINT64_C({number & ones(64):#x})"


def split_limbs(number: int, limbs: int) -> list[int]:
    return [number >> 64 * index & ones(64) for index in range(limbs)]


class Definitions:
    """Each distinct text is defined once, which keeps programs with many wide fields short."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(text.replace(_NAME, name) for text, name in self._names.items())

    def _define(self, kind: str, text: str) -> str:
        return self._names.setdefault(text, f"{kind}_{len(self._names)}")

    def array(self, element_type: str, shape: str, items: Sequence[str]) -> str:
        text = f"static const {element_type} {_NAME}{shape} = {{{', '.join(items)}}};"
        return self._define("constant", text)

    def number(self, number: int, limbs: int) -> str:
        return self.array("uint64_t", "[]", [literal(limb) for limb in split_limbs(number, limbs)])

    def loop(self, parameters: Sequence[str], limbs: int, step: str, carries: int = 0) -> str:
        """A function that runs `step` for each limb `i`, and returns its parameter `out`."""
        linkage = "INLINE" if limbs <= _INLINE_LIMBS else "VECTORIZED"
        preamble = f"uint64_t carry[{carries}] = {{0}}; " if carries else ""
        if limbs <= _INLINE_LIMBS:
            preamble += "UNROLLED"
        elif not carries:
            preamble += "INDEPENDENT"
        text = (
            f"{linkage} {parameters[0].removesuffix('out')}{_NAME}({', '.join(parameters)})\n"
            f"{{\n    {preamble}\n    for (size_t i = 0; i < {limbs}; i++)\n        {step};\n"
            "    return out;\n}"
        )
        return self._define("loop", text)
