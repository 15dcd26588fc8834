"""Makes a controller's certificate and tokens, and keeps them across restarts."""

import datetime
import json
import os
import re
import secrets
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from wiresum._errors import InputError
from wiresum.common.files import parse_json, read_bytes
from wiresum.rpc.access import (
    MOST_ADDRESSES,
    OPERATOR_MARK,
    TOKEN_BYTES,
    WORKER_MARK,
    Access,
    fingerprint_of,
)
from wiresum.rpc.channel import CERTIFICATE_NAME, host_and_port
from wiresum.rpc.interfaces import reachable_at
from wiresum.rpc.serving import Security

FILE_NAME = "credentials.json"

_VERSION = 1
_TOKEN = re.compile(f"[0-9a-f]{{{2 * TOKEN_BYTES}}}")
# Clients trust the certificate by its fingerprint, so a wrong clock must not lock them out.
_VALID_FROM = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_VALID_UNTIL = datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC)


_Holder = tuple[str, ec.EllipticCurvePrivateKey]  # A name and its key.


def make_identity(issuer: _Holder | None = None) -> tuple[bytes, bytes]:
    """A new key and its certificate for CERTIFICATE_NAME, as `Security.identity`."""
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private, certify((CERTIFICATE_NAME, key), issuer or (CERTIFICATE_NAME, key))


def certify(subject: _Holder, issuer: _Holder, *, is_authority: bool = False) -> bytes:
    issuer_name, subject_name = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        for name, _ in (issuer, subject)
    )
    draft = x509.CertificateBuilder(
        issuer_name, subject_name, subject[1].public_key(), x509.random_serial_number()
    )
    draft = draft.not_valid_before(_VALID_FROM).not_valid_after(_VALID_UNTIL)
    if is_authority:
        draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
    else:
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(subject[0])]), False)
    return draft.sign(issuer[1], hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def make_token(mark: str = "") -> str:
    return mark + secrets.token_hex(TOKEN_BYTES)[len(mark) :]


@dataclass(frozen=True)
class Credentials:
    """A controller's secrets. `Credentials()` makes new ones.

    A value's `address` is the HOST:PORT on which the controller listens. For a wildcard, the value
    lists each of the machine's addresses.
    """

    identity: tuple[bytes, bytes] = field(default_factory=make_identity, repr=False)
    token: str = field(default_factory=lambda: make_token(OPERATOR_MARK), repr=False)
    worker_token: str = field(default_factory=lambda: make_token(WORKER_MARK), repr=False)

    @property
    def security(self) -> Security:
        return Security(identity=self.identity, token=self.token, worker_token=self.worker_token)

    def worker_value(self, address: str) -> str:
        return self._value(self.worker_token, address)

    def operator_value(self, address: str) -> str:
        return self._value(self.token, address)

    def _value(self, token: str, address: str) -> str:
        host, port = host_and_port(address)
        fingerprint = fingerprint_of(ssl.PEM_cert_to_DER_cert(self.identity[1].decode()))
        addresses = tuple((ip, port) for ip in reachable_at(host)[:MOST_ADDRESSES])
        return Access(token, fingerprint, addresses).value


def default_directory() -> Path:
    """Where this user's credentials are kept unless a command is told otherwise."""
    try:
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "wiresum")
    except RuntimeError:  # As in a container whose user has no name.
        raise InputError("this user has no home folder: set HOME or XDG_STATE_HOME") from None


def keep_credentials(directory: Path) -> Credentials:
    """The credentials in `directory`. The first call makes them, and the directory."""
    path = directory / FILE_NAME
    try:
        if not path.exists():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            _create(path, Credentials())
        status = path.stat()
    except OSError as error:
        raise InputError(f"cannot keep credentials in {directory}: {error.strerror}") from None
    credentials = _read(path)
    if status.st_mode & 0o077:
        raise InputError(f"{path} holds secrets, but other users may open it: run chmod 600 on it")
    return credentials


def _create(path: Path, credentials: Credentials) -> None:
    content = {
        "version": _VERSION,
        "key": credentials.identity[0].decode(),
        "certificate": credentials.identity[1].decode(),
        "operator_token": credentials.token,
        "worker_token": credentials.worker_token,
    }
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
        print(json.dumps(content, indent=2), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Of two that start together, both use the first's.
            os.link(draft.name, path)


def _read(path: Path) -> Credentials:
    advice = "restore it, or delete it and give everyone the new values"
    text = read_bytes(path)
    try:
        content = parse_json(text, str(path))
    except InputError as error:
        raise InputError(f"{error}; {advice}") from None
    version = content.get("version") if isinstance(content, dict) else None
    if type(version) is not int:
        raise InputError(f"{path} has no whole number for its version; {advice}")
    if version != _VERSION:
        raise InputError(f"{path} has version {version}, but this wiresum reads only {_VERSION}")
    for name in ("operator_token", "worker_token"):
        if not (isinstance(content.get(name), str) and _TOKEN.fullmatch(content[name])):
            raise InputError(f"{path}: {name} is missing or damaged; {advice}")
    try:
        key = serialization.load_pem_private_key(content["key"].encode(), None)
        certificate = x509.load_pem_x509_certificate(content["certificate"].encode())
        certificate.verify_directly_issued_by(certificate)
        is_pair = key.public_key() == certificate.public_key()
    except (
        KeyError,
        AttributeError,
        TypeError,
        ValueError,
        UnsupportedAlgorithm,
        InvalidSignature,
    ):
        is_pair = False
    if not is_pair:
        raise InputError(f"{path}: the key or the certificate is missing or damaged; {advice}")
    identity = content["key"].encode(), certificate.public_bytes(serialization.Encoding.PEM)
    return Credentials(identity, content["operator_token"], content["worker_token"])
