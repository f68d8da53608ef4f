"""A STAC API and file server on loopback, which records what it is asked for."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import shapely


class Provider(ThreadingHTTPServer):
    """`signature` is required on files, which then refuse HEAD, and `key` on the API.
    `failures` lists statuses to give first, by the end of a path."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.items, self.log, self.failures = [], [], {}
        self.signature = self.key = self.matched = None
        self.ranges, self.method = True, "POST"

    def sent(self, name):
        return sum(size for path, size in self.log if path.endswith(name))

    def handle_error(self, *_):  # GDAL hangs up once it has what it wants
        pass


@contextmanager
def serving(folder):
    with Provider(folder) as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        yield provider
        provider.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        self.route, query = unquote(url.path), dict(parse_qsl(url.query))
        if self.command == "POST":
            query |= json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for end, statuses in server.failures.items():
            if self.route.endswith(end) and statuses:
                return self.answer(statuses.pop(0), self.path.encode())
        if self.route.startswith("/sas/"):
            token = {"token": f"sig={server.signature}", "msft:expiry": "2100-01-01T00:00:00Z"}
            return self.answer(200, token)
        if self.route.startswith("/api"):
            return self.answer(*self.api(query) if query.get("key") == server.key else (401, b""))
        if query.get("sig") != server.signature:
            return self.answer(403, self.path.encode())
        return self.file(server.folder / self.route[1:])

    do_POST = do_GET

    def do_HEAD(self):
        self.route = self.path
        return self.answer(403, b"") if self.server.signature else self.do_GET()

    def api(self, query):
        server, root = self.server, f"{self.server.url}/api"
        names = sorted({item["collection"] for item in server.items})
        path = self.route.removeprefix("/api").strip("/")
        if not path:
            links = [{"rel": "search", "href": f"{root}/search", "method": server.method}]
            return 200, {"type": "Catalog", "stac_version": "1.0.0", "id": "api", "links": links}
        if path == "collections":
            return 200, {"collections": [{"id": name} for name in names]}
        if (name := path.removeprefix("collections/")) in names:
            links = [{"rel": "items", "href": f"{name}/items"}]
            return 200, {"type": "Collection", "stac_version": "1.0.0", "id": name, "links": links}
        if path.endswith("/items"):
            query["collections"] = path.split("/")[1]
        elif path != "search" or self.command != server.method:
            return 405, b""
        listed = {k: v.split(",") if isinstance(v, str) else v for k, v in query.items()}
        box = shapely.box(*map(float, listed.get("bbox", (-180, -90, 180, 90))))
        found = [
            item
            for item in server.items
            if item["collection"] in listed.get("collections", names)
            and box.intersects(shapely.geometry.shape(item["geometry"]))
        ]
        start = int(query.get("token", 0))
        page = {"type": "FeatureCollection", "features": found[start : start + 2], "links": []}
        if found[start + 2 :]:
            link = {"method": "POST", "body": {"token": start + 2}, "merge": True}
            rest = f"?collections={query.get('collections', '')}&token={start + 2}"
            link = link if self.command == "POST" else {"href": f"{root}/{path}{rest}"}
            page["links"] = [{"rel": "next", "href": f"{root}/search"} | link]
        return 200, page | {"numberMatched": server.matched or len(found)}

    def file(self, path):
        if not path.is_file():
            return self.answer(404, b"")
        content, headers = path.read_bytes(), {"ETag": f'"{path.stat().st_mtime_ns}"'}
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not span or not self.server.ranges:
            return self.answer(200, content, headers)
        first, last = int(span[1]), min(int(span[2]), len(content) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return self.answer(206, content[first : last + 1], headers)

    def answer(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        sent = b"" if self.command == "HEAD" else body
        self.server.log.append((self.route, len(sent)))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(sent)
