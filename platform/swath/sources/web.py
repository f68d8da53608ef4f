"""Files and documents behind URLs. A URL is shown and kept only as `str` gives it: scrubbed."""

from __future__ import annotations

import os
import re
import secrets
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, unquote, urljoin, urlsplit

from swath.jobs import SourceError
from swath.sources import files
from swath.store import assets
from swath_catalog import places

if TYPE_CHECKING:
    import requests

RETRIES = 5
BACKOFF = 0.5  # seconds, doubled at each retry
TIMEOUT = 60  # seconds of silence, and the longest wait that a server may ask for
CONNECTIONS = 16
BUSY = 408, 429, 500, 502, 503, 504

# A password may hold a slash that its owner has not escaped.
_USER = r"(?:[^/\s?#]*|[^/\s:]*:(?!\d+[/?])\S*)@"
_URL = re.compile(rf"\b([a-zA-Z][a-zA-Z0-9+.-]*://)(?:{_USER})?([^\s?#]*)(?:[?#]\S*)?")
_SIGNING = re.compile(
    r"^(x-(amz|goog)-|s[a-z]{1,4}$)|sig|token|key|expire|policy|auth|access", re.I
)
_HEADER = 1 << 14  # bytes
_PLANETARY_TOKENS = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
_AZURE = re.compile(r"https?://(\w+)\.blob\.core\.windows\.net/([\w-]+)/[^?]*")
_tokens: dict[str, tuple[datetime, str]] = {}
_signing = threading.Lock()


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", text))


def scrub(text: str) -> str:
    """The text with no user, password, query or fragment in any of its URLs."""
    suspect = "://" in text and ("@" in text or "?" in text or "#" in text)
    return _URL.sub(r"\1\2", text) if suspect else text


@dataclass(frozen=True, slots=True)
class Url:
    text: str = field(repr=False)
    planetary: bool = False  # whether the Planetary Computer signs it
    private: bool = False  # whether the user's credentials sign it
    listed: str = ""  # what a listing of its bucket says of it
    visit: str = field(default_factory=secrets.token_hex, compare=False)  # tells runs apart

    def __str__(self) -> str:
        return scrub(self.text.replace(" ", "%20"))

    @property
    def name(self) -> str:
        return unquote(str(self).rstrip("/").rpartition("/")[2]).replace("/", "_").replace("\0", "")

    @property
    def file_name(self) -> str:
        return self.name.strip(".")[-120:] or "download"

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    @property
    def identity(self) -> str:
        """What names the file: the query counts, but for what signs it. Only its hash is kept."""
        terms = parse_qsl(self.text.partition("?")[2])
        return f"{self} {sorted(term for term in terms if not _SIGNING.search(term[0]))}"

    def join(self, href: str) -> Url:
        """A link of this document. On the same server it keeps the user, password and any key."""
        own, link = urlsplit(self.text), urlsplit(urljoin(self.text, href))
        if (link.scheme, link.netloc.rpartition("@")[2]) == (
            own.scheme,
            own.netloc.rpartition("@")[2],
        ):
            link = link._replace(netloc=own.netloc, query=link.query or own.query)
        return Url(link.geturl())

    def signed(self) -> str:
        """What to request now. Buckets are read without credentials, unless it is `private`."""
        if self.private and (signed := places.Blob.at(self.text).signed()):
            return signed
        scheme, _, rest = self.text.partition("://")
        bucket, _, key = rest.partition("/")
        if scheme.lower() == "s3":
            if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
                return f"{endpoint.rstrip('/')}/{quote(rest)}"
            return f"https://{bucket}.s3.amazonaws.com/{quote(key)}"
        if scheme.lower() == "gs":
            return f"https://storage.googleapis.com/{quote(rest)}"
        if scheme.lower() not in ("http", "https"):
            raise SourceError(self, "Swath reads http, https, s3 and gs URLs. Download it first.")
        if self.planetary and (blob := _AZURE.fullmatch(self.text)):
            return f"{self.text}?{_token(*blob.groups())}"
        return self.text


@dataclass(frozen=True, slots=True, kw_only=True)
class Remote(files.Source):
    """A file on a server, known by what the server says of it: hashing would download it."""

    url: Url
    size: int
    ranged: bool  # whether the server sends parts of it
    certain: bool  # whether it tells when the file changes
    copy: Path | None = None  # downloaded, where it does not

    @classmethod
    def find(cls, url: Url) -> Remote:
        # A URL that is signed for GET refuses HEAD.
        with request(url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}) as response:
            headers, ranged = response.headers, response.status_code == 206
            if ranged:
                _ = response.content  # so that the connection can be used again
        size = headers.get("Content-Range" if ranged else "Content-Length", "").rpartition("/")[2]
        said = headers.get("ETag") or headers.get("Last-Modified")
        version = f"{url.identity} {size} {said}"
        if ranged and not said:  # a TIFF's header changes with the size of any of its tiles
            with request(url, {"Range": f"bytes=0-{_HEADER - 1}"}) as response:
                version += assets.multihash([response.content])
        return cls(
            path=Path(url.name),
            parts=(),
            stamp=files.digest([version]),
            checksum=assets.multihash([version.encode()]),
            url=url,
            size=int(size) if size.isdigit() else 0,
            ranged=ranged,
            certain=bool(said),
        )

    @property
    def label(self) -> str:
        return str(self.url)

    @property
    def location(self) -> str:
        return files.digest([self.url.identity])

    def confirm(self) -> None:
        if self.find(self.url).stamp != self.stamp:
            raise SourceError(self.url, "It changed while it was read. Run this again.", True)


@cache
def session() -> requests.Session:
    """Waits and tries again when a server is busy or a connection drops."""
    import requests
    from urllib3 import Retry

    retry = Retry(
        total=RETRIES,
        connect=2,
        backoff_factor=BACKOFF,
        status_forcelist=BUSY,
        allowed_methods=None,  # a search is a POST, and changes nothing
        raise_on_status=False,
        retry_after_max=TIMEOUT,
    )
    opened = requests.Session()
    adapter = requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS, max_retries=retry)
    for scheme in ("http://", "https://"):
        opened.mount(scheme, adapter)
    return opened


@contextmanager
def request(
    url: Url,
    headers: dict[str, str] | None = None,
    allowed: Container[int] = (),
    body: object = None,
) -> Iterator[requests.Response]:
    import requests

    try:
        with session().request(
            "GET" if body is None else "POST",
            url.signed(),
            headers=headers,
            json=body,
            stream=True,
            timeout=TIMEOUT,
        ) as response:
            if not response.ok and response.status_code not in allowed:
                raise SourceError(url, refusal(code := response.status_code), code in BUSY)
            yield response
    except requests.RequestException as error:  # whose text holds the query
        raise SourceError(url, unreachable(error), True) from None


def download(url: Url, folder: Path) -> Path:
    path = folder / url.file_name
    with request(url) as response, path.open("wb") as file:
        file.writelines(response.iter_content(1 << 20))
    return path


def refusal(status: int) -> str:
    if status in (401, 403, 409):
        remedy = "Check the credentials, or sign the URL afresh."
    else:
        remedy = "Try again later." if status >= 500 or status == 429 else "Check the URL."
    return f"The server answers with HTTP {status}. {remedy}"


def unreachable(error: BaseException) -> str:
    return f"The server cannot be reached ({type(error).__name__}). Check the URL and the network."


def _token(account: str, container: str) -> str:
    service = f"{os.environ.get('PC_SDK_SAS_URL', _PLANETARY_TOKENS)}/{account}/{container}"
    with _signing:
        soon = datetime.now(UTC) + timedelta(minutes=5)
        if service not in _tokens or _tokens[service][0] < soon:
            key = os.environ.get("PC_SDK_SUBSCRIPTION_KEY")
            with request(Url(service), {"Ocp-Apim-Subscription-Key": key} if key else None) as got:
                answer = got.json()
            _tokens[service] = datetime.fromisoformat(answer["msft:expiry"]), answer["token"]
        return _tokens[service][1]
