"""Finds which of a value's addresses answers with the certificate that the value names.

gRPC can trust only a whole certificate, so a first handshake fetches it. That one carries no token.
"""

import hmac
import queue
import socket
import ssl
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from wiresum._errors import ControllerError
from wiresum.rpc.access import Access, fingerprint_of, join_address

CONTACT_SECONDS = 10.0
# An earlier address has this head start, so that the ranks mostly agree on one network.
_HEAD_START_SECONDS = 0.1


class Contact(NamedTuple):
    ip: str
    port: int
    certificate: bytes  # In PEM.


_Attempt = Callable[[], "Contact | list[_Attempt] | str"]
"""Gives the answer, further attempts to make, or what went wrong."""

_latest: dict[Access, Contact] = {}


def latest_contact(access: Access) -> Contact:
    """Where this process last found the controller, which need not be running now."""
    return _latest.get(access) or make_contact(access)


def make_contact(access: Access, timeout: float = CONTACT_SECONDS) -> Contact:
    """The first address to answer. Raises ControllerError, with each one's fault, if none does."""
    deadline = time.monotonic() + timeout
    due: list[_Attempt] = [partial(_resolve, access, *each, deadline) for each in access.addresses]
    outcomes: queue.SimpleQueue[Contact | list[_Attempt] | str] = queue.SimpleQueue()
    problems, running = [], 0
    while (due or running) and (left := deadline - time.monotonic()) > 0:
        if due:
            running += 1
            # Nothing can interrupt a look-up of a name, so a thread may be left behind.
            threading.Thread(
                target=lambda attempt: outcomes.put(attempt()), args=[due.pop(0)], daemon=True
            ).start()
        try:
            outcome = outcomes.get(timeout=min(left, _HEAD_START_SECONDS) if due else left)
        except queue.Empty:
            continue
        running -= 1
        if isinstance(outcome, Contact):
            _latest[access] = outcome
            return outcome
        if isinstance(outcome, list):
            due[:0] = outcome
        elif outcome:
            problems.append(outcome)
    if time.monotonic() >= deadline:
        problems.append(f"nothing answered in {timeout:g} s, so a firewall may be dropping TCP")
    raise ControllerError(f"no controller at {access.place}: {'; '.join(problems)}")


def _resolve(access: Access, host: str, port: int, deadline: float) -> list[_Attempt] | str:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        return f"cannot look up {host} ({error.strerror})"
    ips = sorted(dict.fromkeys(str(each[4][0]) for each in found), key=lambda ip: ":" in ip)
    return [partial(_greet, access, ip, port, deadline) for ip in ips]


def _greet(access: Access, ip: str, port: int, deadline: float) -> Contact | str:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    place, timeout = join_address(ip, port), max(deadline - time.monotonic(), 0.001)
    try:
        with (
            socket.create_connection((ip, port), timeout) as plain,
            context.wrap_socket(plain) as secured,
        ):
            certificate = secured.getpeercert(binary_form=True) or b""
    except TimeoutError:
        return ""  # The deadline has passed, which the caller reports.
    except ConnectionRefusedError:
        return f"nothing listens at {place}"
    except (ssl.SSLError, ConnectionError):
        return f"what listens at {place} does not use TLS"
    except OSError as error:
        return f"cannot connect to {place} ({error.strerror})"
    if not hmac.compare_digest(fingerprint_of(certificate), access.fingerprint):
        return f"{place} has another certificate than the value names, so the value may be old"
    return Contact(ip, port, ssl.DER_cert_to_PEM_cert(certificate).encode())
