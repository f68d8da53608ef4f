"""The catalog beside pgSTAC, tiles beside rio-tiler, and many clients.

It needs PostgreSQL with PostGIS, whose `initdb` is on the PATH or where Debian puts it.
"""

import http.client
import json
import random
import re
import shutil
import statistics
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import orjson
import shapely

import swath
from tests import make, services
from tests.benchmarks import inputs
from tests.benchmarks.timing import PROGRAMS, Row, Timed, best, cli
from tests.serve.test_tiles import tile_at

COUNTS = {"small": 10_000, "large": 1_000_000}
TARGETS = {"Search by id": 1, "Search by box, time and cloud": 1}  # the others have 2
START = datetime(2020, 1, 1, tzinfo=UTC)
PYPGSTAC = PROGRAMS / "uv", "tool", "run", "--quiet", "--from", "pypgstac[psycopg]", "pypgstac"
GROUPED = "select date_trunc('month', datetime), count(*), avg({}) from {} group by 1"


def write_items(path, count):
    """Synthetic scenes of four years on 4,000 tiles, with five assets each."""
    rng = random.Random(0)
    with path.open("wb") as file:
        for n in range(count):
            x, y = n % 100 - 30.0, n // 100 % 40 + 15.0
            ring = [[x, y], [x + 1.1, y + 0.1], [x + 1, y + 1.1], [x - 0.1, y + 1], [x, y]]
            moment = START + timedelta(1461 * n / count)
            fields = {"datetime": f"{moment:%FT%TZ}", "eo:cloud_cover": rng.uniform(0, 100)}
            fields |= {"platform": f"sentinel-2{'ab'[n % 2]}", "gsd": 10, "proj:code": "EPSG:32633"}
            assets = {
                band: {
                    "href": f"https://example.org/scenes/{n}/{band}.tif",
                    "type": "image/tiff; application=geotiff; profile=cloud-optimized",
                    "roles": ["data"],
                }
                for band in (*inputs.BANDS, "scl")
            }
            item = {"type": "Feature", "stac_version": "1.1.0", "id": f"S2_{n}", "collection": "s2"}
            item |= {"geometry": {"type": "Polygon", "coordinates": [ring]}, "links": []}
            item |= {"bbox": [x - 0.1, y, x + 1.1, y + 1.1], "properties": fields, "assets": assets}
            file.write(orjson.dumps(item) + b"\n")


def searches(count):
    rng = random.Random(1)

    def by_place():
        x, y, year = rng.uniform(-25, 60), rng.uniform(16, 50), rng.randrange(2020, 2024)
        return {
            "collections": ["s2"],
            "bbox": [x, y, x + 2, y + 2],
            "datetime": f"{year}-04-01T00:00:00Z/{year}-07-01T00:00:00Z",
            "filter": {"op": "<", "args": [{"property": "eo:cloud_cover"}, 20]},
            "filter-lang": "cql2-json",
        }

    def page():
        day = START + timedelta(rng.randrange(400, 1400))
        return {"collections": ["s2"], "limit": 1000, "datetime": f"../{day:%FT%TZ}"}

    return {
        "Search by id": [{"ids": [f"S2_{rng.randrange(count)}"]} for _ in range(120)],
        "Search by box, time and cloud": [by_place() for _ in range(120)],
        "A page of 1,000 items": [page() for _ in range(24)],
    }


def median(work, cases):
    """Seconds, after a sixth of the cases have warmed it up. Also gives the answers."""
    times, answers = [], []
    for case in cases:
        start = time.perf_counter()
        answers.append(work(case))
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(cases) // 6 :]), answers


@contextmanager
def served(root):
    """Gives its port, and a function that adds its peak of memory to some seconds."""
    line = [PROGRAMS / "swath", "-w", root, "serve", "--port", port := services.free_port()]
    with services.running(line, Path("serve.log")) as process:
        services.until(lambda: process.poll() or "STAC API" in Path("serve.log").read_text(), 600)
        status = Path(f"/proc/{process.pid}/status")
        yield (
            port,
            lambda it: Timed(it, int(re.findall(r"VmHWM:\s+(\d+)", status.read_text())[0]) >> 10),
        )
        process.terminate()
        process.wait()
    Path("serve.log").unlink()


def asker(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def ask(what):
        if isinstance(what, dict):
            kind = {"Content-Type": "application/json"}
            connection.request("POST", "/search", json.dumps(what), kind)
        else:
            connection.request("GET", what)
        content = (answer := connection.getresponse()).read()
        assert answer.status == 200, (what, content)
        return content

    return ask


@contextmanager
def pgstac():
    """With the settings and the monthly partitions that its guide advises."""
    import psycopg

    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    with services.postgres(Path(initdb).parent, _TUNING) as url:
        subprocess.run([*PYPGSTAC, "migrate", "--dsn", url], check=True, capture_output=True)
        with psycopg.connect(url, autocommit=True, options="-c search_path=pgstac,public") as db:
            collection = {"type": "Collection", "id": "s2", "stac_version": "1.1.0"}
            db.execute("select create_collection(%s::jsonb)", [json.dumps(collection)])
            db.execute("update collections set partition_trunc = 'month'")
            db.execute(
                "update queryables set property_index_type = 'BTREE', "
                "property_wrapper = 'to_float' "
                "where name = 'eo:cloud_cover'"
            )
            yield url, db


_TUNING = "shared_buffers=4GB work_mem=256MB maintenance_work_mem=1GB random_page_cost=1.1 "
_TUNING += "max_wal_size=16GB synchronous_commit=off fsync=off jit=off"


def catalog(count):
    write_items(path := Path("items.ndjson"), count)
    cases, ours, theirs, ws = searches(count), {}, {}, swath.open(f"items{count}")
    line = "-w", ws.root, "ingest", path, "-c", "s2", "--index-only"
    ours["Bulk load"] = "CLI", cli(*line, repeats=1), None
    query = GROUPED.format("cloud_cover", "items")
    start, title = time.perf_counter(), f"{count:,} items"
    with served(ws.root) as (port, measured):
        yield Row("Start the server", title, "CLI", measured(time.perf_counter() - start))
        for name, own in cases.items():
            seconds, answers = median(asker(port), own)
            ours[name] = "HTTP", measured(seconds), answers
    seconds, _ = median(lambda _: ws.sql(query).fetchall(), range(6))
    ours["Group by month"] = "Python", Timed(seconds), None
    by_command = cli("-w", ws.root, "sql", query)
    with pgstac() as (url, db):
        line = [*PYPGSTAC, "load", "items", path, "--dsn", url, "--method", "insert"]
        theirs["Bulk load"] = best(partial(subprocess.run, line, check=True), 1), None
        db.execute("vacuum analyze")

        def search(terms):
            return db.execute("select search(%s::jsonb)::text", [json.dumps(terms)]).fetchone()[0]

        theirs |= {name: median(search, own) for name, own in cases.items()}
        query = GROUPED.format("(content -> 'properties' ->> 'eo:cloud_cover')::float", "items")
        theirs["Group by month"] = median(lambda _: db.execute(query).fetchall(), range(6))[0], None
    for name, (through, own, answers) in ours.items():
        for pair in zip(answers or (), theirs[name][1] or (), strict=True):
            one, other = (
                [it["properties"]["datetime"] for it in json.loads(text)["features"]]
                for text in pair
            )
            assert one == other, name
        yield Row(name, title, through, own, "pgSTAC", theirs[name][0], TARGETS.get(name, 2))
    yield Row("Group by month", title, "CLI", by_command, "pgSTAC", theirs["Group by month"][0])


def tiles():
    from rio_tiler.io import Reader

    ws = swath.open("scene")
    (item,) = ws.ingest(
        inputs.scene(Path("S2_2024-06-01.tif"), 6144, 6144), "s2", scale=0.0001
    ).items
    (cog,) = ws.export("s2", "scene.tif", bands="red,green,blue").paths
    inner = item.geometry.buffer(-0.04)
    west, south, east, north = inner.bounds
    rng = random.Random(2)

    def peer(tile):
        picture = reader.tile(tile.x, tile.y, tile.z)
        return picture.rescale([(0, 3000)]).render(img_format="PNG", zlevel=1)

    with served(ws.root) as (port, measured), Reader(str(cog)) as reader:
        ask, own = asker(port), f"/collections/s2/items/{item.id}/tiles/{{}}/{{}}/{{}}.png"
        for zoom in (10, 12, 14, 15):
            places = ((rng.uniform(west, east), rng.uniform(south, north)) for _ in range(60))
            cases = [tile_at(*it, zoom) for it in places if inner.intersects(shapely.Point(it))]
            ours = measured(median(lambda tile: ask(own.format(*tile)), cases)[0])
            theirs = median(peer, cases)[0]
            yield Row("A map tile", f"Zoom {zoom}", "HTTP", ours, "rio-tiler", theirs, 2)


def clients(count):
    root, done = Path(f"items{count}"), threading.Event()
    ws = swath.open(root)
    (item,) = ws.ingest(make.band(Path("a_2020-01-01.tif"), shape=(600, 600)), "new").items
    tile = "/collections/new/tiles/{}/{}/{}.png".format(
        *tile_at(*item.geometry.centroid.coords[0], 13)
    )
    cases = [it for own in list(searches(count).values())[:2] for it in own]
    cases += ["/collections", "/collections/new/items", tile] * 30

    def client(number):
        ask, rng, outcomes = asker(port), random.Random(number), Counter()
        while not done.is_set():
            try:
                ask(rng.choice(cases))
                outcomes["answers"] += 1
            except (AssertionError, OSError, http.client.HTTPException) as error:
                outcomes[repr(error)[:200]] += 1
        return outcomes

    with served(root) as (port, measured), ThreadPoolExecutor(32) as pool:
        running, end, years = pool.map(client, range(32)), time.monotonic() + 60, 0
        while time.monotonic() < end:
            folder = make.season(Path(f"in/{years}"), year=2021 + years)
            cli("-w", root, "ingest", folder, "-c", "new", repeats=1)
            years += 1
        done.set()
        outcomes = sum(running, Counter())
        assert list(outcomes) == ["answers"], outcomes
        title = f"{outcomes['answers']:,} answers and no error, during {years} ingests"
        yield Row("32 clients for a minute", title, "HTTP", measured(60 / outcomes["answers"]))


def rows(sizes):
    for size in filter(COUNTS.__contains__, sizes):
        yield from catalog(COUNTS[size])
    if "usual" in sizes:
        yield from tiles()
    if "large" in sizes:
        yield from clients(COUNTS["large"])
