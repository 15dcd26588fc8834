"""Reads tokens and certificates. No message here ever quotes a token."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wiresum._errors import InputError
from wiresum.common import memory_files
from wiresum.common.files import decode, read_bytes

_TOKEN = re.compile(r"[!-~]{16,1024}")


def read_token(variable: str, file: Path | None = None) -> str | None:
    """The token in `file`, else in the file that `variable`_FILE names, else in `variable`."""
    if file is None and (named := os.environ.get(f"{variable}_FILE")):
        file = Path(named)
    if file is not None:
        # A token given where its file's name belongs must not be echoed either.
        source = f"the file for {variable}"
        token = decode(read_bytes(file, source)).strip()
    elif not (token := os.environ.get(source := variable, "").strip()):
        return None
    if not _TOKEN.fullmatch(token):
        raise InputError(f"{source} must hold 16 to 1024 ASCII characters, with no spaces")
    return token


def token_metadata(token: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {token}"),)


def read_authority(path: Path) -> bytes:
    """The certificates that a client trusts."""
    certificates = _read_pem(path)
    try:
        with _in_memory(certificates) as file:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except OSError:
        raise InputError(f"{path} holds no PEM certificate") from None
    return certificates


def read_identity(certificate: Path | None, key: Path | None) -> tuple[bytes, bytes] | None:
    """A server's key and certificate chain."""
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise InputError("TLS needs both --tls-cert and --tls-key")
    identity = _read_pem(key), read_authority(certificate)
    try:
        with _in_memory(identity[0]) as private, _in_memory(identity[1]) as chain:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, private, password="")
    except OSError:
        raise InputError(f"{key} is not the unencrypted PEM key of {certificate}") from None
    return identity


def _read_pem(path: Path) -> bytes:
    return "".join(f"{line}\n" for line in decode(read_bytes(path)).splitlines()).encode()


@contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    """A path to `content`. OpenSSL takes only paths, and a pipe cannot be read twice."""
    with os.fdopen(memory_files.create("pem"), "wb") as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"
