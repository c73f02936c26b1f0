"""The checks that a request passes before any prediction. Each raises `HTTPException`."""

import asyncio
import base64
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

MAX_BODY_BYTES = 2 * 2**20
MAX_CONCURRENT_REQUESTS = 32
_BODY_TIMEOUT_SECONDS = 10


def check_host(request: Request, host_names: Collection[str]) -> None:
    """Refuse any other `Host`, by which a web page could reach a loopback server through DNS rebinding."""
    host = request.headers.get("host", "").lower()
    name, separator, port = host.rpartition(":")
    if (name if separator and port.isdigit() else host).strip("[]") not in host_names:
        raise HTTPException(400, f"the Host header must be one of {', '.join(sorted(host_names))}")


def check_token(request: Request, token: str) -> None:
    """Require `token` as a bearer token or, for a browser, as the password of basic authentication."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    secret = credentials.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            secret = base64.b64decode(secret).partition(b":")[2]
        except ValueError:
            secret = b""
    if not secrets.compare_digest(secret, token.encode()):
        raise HTTPException(
            401,
            "send the server's token as 'Authorization: Bearer TOKEN', or as the password of any user name",
            {"WWW-Authenticate": 'Basic realm="hf-ltl", charset="UTF-8"'},
        )


async def read_json_body(request: Request) -> bytes:
    """Return the body, unless it is too large, too slow or of another media type."""
    # A page of another origin can post a form without a preflight request, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "the header Content-Type must be application/json")
    size_error = HTTPException(413, f"the body must be at most {MAX_BODY_BYTES:,} bytes. For a whole export, use --log")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise size_error
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise size_error
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"the body must arrive within {_BODY_TIMEOUT_SECONDS} seconds") from None
    return bytes(body)


class RequestLimiter:
    """Counts the requests in progress. Only the event loop's thread may use it."""

    def __init__(self) -> None:
        self._request_count = 0

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Count a request for the duration of the block, or refuse it at once if the limit is reached."""
        if self._request_count >= MAX_CONCURRENT_REQUESTS:
            message = f"the server is busy with {MAX_CONCURRENT_REQUESTS} requests, which is its limit"
            raise HTTPException(503, message, {"Retry-After": "1"})
        self._request_count += 1
        try:
            yield
        finally:
            self._request_count -= 1
