"""The process that calls the PMIx library for `pmix`. It imports nothing of wiresum.

Its argument is the library, and its standard input a socket. Each request is a line of JSON,
`[key, value]` to publish or `[key]` to look up. Each reply is `[problem, value]`, and the first
says whether the library has started.
"""

import ctypes
import hashlib
import json
import os
import socket
import sys
from typing import Any

_NOT_FOUND = -46
_STRING = 3


# These are pmix_common.h's, whose layout has not changed since version 2.
class _Process(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", ctypes.c_uint32))


class _Value(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint16), ("text", ctypes.c_char_p), ("rest", ctypes.c_void_p * 2))


class _Info(ctypes.Structure):
    _fields_ = (("key", ctypes.c_char * 512), ("flags", ctypes.c_uint32), ("value", _Value))


class _Published(ctypes.Structure):
    _fields_ = (("owner", _Process), ("key", ctypes.c_char * 512), ("value", _Value))


_NONE, _ONE = ctypes.c_size_t(0), ctypes.c_size_t(1)


def _serve(library: Any, key: str, value: str | None = None) -> tuple[int, str | None]:
    # Names are shared by all the launches under one server, and have a limited length.
    name = hashlib.sha256(json.dumps([os.getenv("PMIX_NAMESPACE"), key]).encode()).hexdigest()
    found = _Published(key=name.encode())
    status = library.PMIx_Lookup(ctypes.byref(found), _ONE, None, _NONE)
    is_there = status == 0 and found.value.type == _STRING
    if value is None:
        return (
            0 if status == _NOT_FOUND else status,
            found.value.text.decode() if is_there else None,
        )
    if is_there:
        library.PMIx_Unpublish((ctypes.c_char_p * 2)(name.encode(), None), None, _NONE)
    info = _Info(key=name.encode(), value=_Value(_STRING, value.encode()))
    return library.PMIx_Publish(ctypes.byref(info), _ONE), None


def main() -> None:
    stream = socket.socket(fileno=0).makefile("rw")

    def reply(problem: str, value: str | None = None) -> None:
        print(json.dumps([problem, value]), file=stream, flush=True)

    try:
        library = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
    except OSError as error:
        return reply(str(error))
    library.PMIx_Error_string.restype = ctypes.c_char_p
    if status := library.PMIx_Init(ctypes.byref(_Process()), None, _NONE):
        return reply(library.PMIx_Error_string(status).decode())
    try:
        reply("")
        for line in stream:
            status, value = _serve(library, *json.loads(line))
            reply(library.PMIx_Error_string(status).decode() if status else "", value)
    except (ConnectionError, KeyboardInterrupt):
        pass  # The rank has given up, and says why.
    finally:
        library.PMIx_Finalize(None, _NONE)
    return None


if __name__ == "__main__":
    main()
