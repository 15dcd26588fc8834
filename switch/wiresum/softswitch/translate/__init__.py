"""Translates p4c's JSON for BMv2 into C that behaves like simple_switch.

The parser with ingress, and egress with the deparser, each become one C function in which every
field is a local variable. This package imports only the standard library and itself, so that the
build can load it by path.
"""

from .library import SHIPPED, build_library, library_name
from .model import Model, TranslationError
from .pipeline import translate

__all__ = ["SHIPPED", "Model", "TranslationError", "build_library", "library_name", "translate"]
