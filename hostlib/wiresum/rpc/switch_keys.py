"""What a cabled fabric's controller and its switches each derive from the operator's token.

They trust each other with no files, and may start in any order. A switch signs a certificate of its
own with a key that both derive, and asks for a token that both derive.
"""

import hmac

from cryptography.hazmat.primitives.asymmetric import ec

from wiresum.rpc.identity import certify, make_identity
from wiresum.rpc.serving import Security

_AUTHORITY_NAME = "wiresum switches"
_KEY_BYTES = 31  # Any such number is below the order of P-256.


def switch_security(operator_token: str) -> Security:
    identity = make_identity((_AUTHORITY_NAME, _authority_key(operator_token)))
    return Security(identity=identity, token=switch_token(operator_token))


def switch_authority(operator_token: str) -> bytes:
    """The certificate that the controller trusts."""
    key = _authority_key(operator_token)
    return certify((_AUTHORITY_NAME, key), (_AUTHORITY_NAME, key), is_authority=True)


def switch_token(operator_token: str) -> str:
    return _derive(operator_token, b"switch token").hex()


def _authority_key(operator_token: str) -> ec.EllipticCurvePrivateKey:
    number = int.from_bytes(_derive(operator_token, b"switch authority")[:_KEY_BYTES])
    return ec.derive_private_key(number + 1, ec.SECP256R1())


def _derive(operator_token: str, purpose: bytes) -> bytes:
    return hmac.digest(operator_token.encode(), purpose, "sha256")
