"""Reads tokens and certificates. No message here ever quotes a token."""

import os
import re
import ssl
from pathlib import Path

from wiresum._errors import InputError

_MOST_FILE_BYTES = 1 << 20
_TOKEN = re.compile(r"[!-~]{16,1024}")


def read_token(variable: str, file: Path | None = None) -> str | None:
    """The token in `file`, else in the file that `variable`_FILE names, else in `variable`."""
    if file is None and (named := os.environ.get(f"{variable}_FILE")):
        file = Path(named)
    if file is not None:
        # A token given where its file's name belongs must not be echoed either.
        source = f"the file for {variable}"
        token = _read(file, source).decode("utf-8-sig", errors="replace").strip()
    elif not (token := os.environ.get(source := variable, "").strip()):
        return None
    if not _TOKEN.fullmatch(token):
        raise InputError(f"{source} must hold 16 to 1024 ASCII characters, with no spaces")
    return token


def token_metadata(token: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {token}"),)


def read_authority(path: Path) -> bytes:
    """The certificates that a client trusts."""
    certificates = _read(path, str(path))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise InputError(f"{path} holds no PEM certificate") from None
    return certificates


def read_identity(certificate: Path | None, key: Path | None) -> tuple[bytes, bytes] | None:
    """A server's key and certificate chain."""
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise InputError("TLS needs both --tls-cert and --tls-key")
    identity = _read(key, str(key)), read_authority(certificate)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError:
        raise InputError(f"{key} is not the unencrypted PEM key of {certificate}") from None
    return identity


def _read(path: Path, label: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_FILE_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from None
