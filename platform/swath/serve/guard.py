"""Who may ask, and how much."""

from __future__ import annotations

import base64
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY = 1 << 20  # bytes
_LOCAL = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_ANY_HOST = re.compile(r"[\w.\[\]:-]+")
_HEADERS = {
    b"content-security-policy": b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"no-referrer",
}


@dataclass(frozen=True, slots=True)
class Guard:
    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def secured(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = dict(message["headers"])
                added = [pair for pair in _HEADERS.items() if pair[0] not in own]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, secured)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        # Another site's name can be made to lead to this machine.
        if not (_ANY_HOST if self.token else _LOCAL).fullmatch(headers.get("host", "")):
            return answer(403, "Without SWATH_TOKEN, this server answers only to localhost.")
        elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if elsewhere and scope["path"] not in ("/", "/map", "/map/"):
            return answer(403, "The pages of other sites may not use this server.")
        if self.token and not secrets.compare_digest(_secret(headers), self.token.encode()):
            refusal = answer(401, "Send the token as a bearer token, or as any user's password.")
            refusal.headers["WWW-Authenticate"] = 'Basic realm="Swath"'
            return refusal
        if "transfer-encoding" in headers:
            return answer(411, "Say how long the request is, in Content-Length.")
        if int(headers.get("content-length", 0)) > LARGEST_BODY:
            return answer(413, f"A request may have {LARGEST_BODY} bytes.")
        return None


def _secret(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.encode("latin-1")
    with suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2]
    return b""


def answer(status: int, text: str) -> Response:
    return JSONResponse({"code": str(status), "description": text}, status)
