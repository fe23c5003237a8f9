"""One HTTP/1.0 request to evflow's own server. Importing http.client would take a third of a command's time."""

import re
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_PATIENCE_S = 60
_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")


def open_connection(address: str, certificate: Path) -> socket.socket:
    url = urlsplit(address)
    host: Any = str(url.hostname).encode()  # as text it would need the IDNA codec
    connection = socket.create_connection((host, url.port), _PATIENCE_S)
    if url.scheme == "http":
        return connection
    import ssl

    # Only the server's own certificate is trusted. Its names need not include the local address.
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    return context.wrap_socket(connection)


def exchange(
    connection: socket.socket, address: str, request: str, headers: dict[str, str], body: bytes
) -> tuple[int, bytes]:
    """The reply's status and body. Raises ConnectionError if it is cut short."""
    lines = [f"{request} HTTP/1.0", f"Host: {urlsplit(address).netloc}", f"Content-Length: {len(body)}"]
    for name, value in headers.items():
        if "\r" in value or "\n" in value:
            raise ValueError(f"the {name} header must not have a line break")
        lines.append(f"{name}: {value}")
    connection.sendall("\r\n".join([*lines, "", ""]).encode(errors="replace") + body)
    with connection.makefile("rb") as reply:
        head, is_whole, data = reply.read().partition(b"\r\n\r\n")
    if not is_whole or ((length := _LENGTH.search(head)) and len(data) < int(length[1])):
        raise ConnectionResetError
    return int(head.split()[1]), data
