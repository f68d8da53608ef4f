"""DuckDB views over one snapshot of the catalog table."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from pathlib import Path

import duckdb

# Versions count up from 1, so a row is current unless the next version exists. Parquet statistics
# make that cheap while few items have a second version.
_BASE = """
create temp view _rows as from {source};
create temp view _current as
    from _rows r anti join (from _rows where version > 1) n
        on n.collection = r.collection and n.id = r.id and n.version = r.version + 1
    where not r.deleted;
"""

# An output is stale when an input has changed or gone, when a new item has arrived where it would
# have been read, or when an input is itself stale. A stale model does not outdate its outputs:
# it stays in use until it is retrained.
STALE = """
create temp view lineage as
    select collection, id, i.role, i.collection as input_collection, i.id as input_id,
           i.fingerprint as input_fingerprint
    from (select collection, id, unnest(inputs) as i from _current);
create temp view _stale as
    with recursive
    reads as materialized (from lineage),
    outdated(collection, id) as (
        (
            select r.collection, r.id from reads r anti join _current c
                on c.collection = r.input_collection and c.id = r.input_id
                and c.fingerprint = r.input_fingerprint
            union
            select o.collection, o.id
            from (select collection, id, unnest(watches) as w from _current) o
            join _current c on c.collection = o.w.collection
            anti join reads r on r.collection = o.collection and r.id = o.id
                and r.input_collection = c.collection and r.input_id = c.id
            where if(len(o.w.bands) = 0, c.kind in ('points', 'photo'),
                    c.kind = 'raster' and list_has_any(c.bands, o.w.bands)) and c.datetime
                between coalesce(o.w.start, c.datetime) and coalesce(o.w."end", c.datetime)
                and if(len(o.w.places) = 0,
                    c.west is null and o.w.east - o.w.west = 360
                    or c.south <= o.w.north and c.north >= o.w.south
                        and (c.west <= o.w.east)::int + (c.east >= o.w.west)::int
                            + (c.west > c.east)::int + (o.w.west > o.w.east)::int >= 2,
                    list_contains(o.w.places, c.place)
                    or (abs(c.west - o.w.west) + abs(c.east - o.w.east)
                            < 0.15 * (o.w.east - o.w.west)
                        and abs(c.south - o.w.south) + abs(c.north - o.w.north)
                            < 0.15 * (o.w.north - o.w.south)))
        )
        union
        select r.collection, r.id from reads r join outdated s
            on r.input_collection = s.collection and r.input_id = s.id
        where r.role <> 'model'
    )
    from outdated;
"""

_PUBLIC = """
create temp view items as
    select id, collection, kind, datetime, end_datetime,
           case when west is not null then st_geomfromwkb(geometry) end as geometry,
           west, south, east, north, bands, cloud_cover, properties::json as properties,
           assets::json as assets, fingerprint, version, committed,
           coalesce(s.stale, false) as stale
    from _current left join (select collection, id, true as stale from _stale group by 1, 2) s
        using (collection, id);
create temp view history as
    select id, collection, kind, version, committed, deleted, fingerprint, datetime,
           properties::json as properties, assets::json as assets
    from _rows;
create temp view class_stats as
    select collection, id, datetime, end_datetime, unnest(from_json(
        properties::json -> '$."swath:class_stats"',
        '[{"class": "integer", "name": "varchar", "count": "bigint", "hectares": "double"}]'
    ), recursive := true)
    from _current where len(inputs) > 0;
create temp view diagnoses as
    select collection, id, p ->> 'title' as title, datetime, west as longitude, south as latitude,
           case when west is not null then st_geomfromwkb(geometry) end as geometry,
           p ->> '$."swath:label"' as label, (p ->> '$."swath:confidence"')::double as confidence,
           (p ->> '$."swath:uncertain"')::boolean as uncertain,
           (p -> '$."swath:probabilities"')::map(varchar, double) as probabilities,
           p ->> '$."swath:model"' as model
    from (select *, properties::json as p from _current where kind = 'diagnosis');
create temp view metrics as
    select * exclude (baseline) replace (coalesce(baseline, model) as model) from (
        select collection, id, properties::json ->> '$."swath:model"' as model,
               properties::json ->> '$."swath:split"' as split, unnest(from_json(
            properties::json -> '$."swath:metrics"',
            '[{"metric": "varchar", "class": "integer", "name": "varchar", "value": "double",
               "baseline": "varchar"}]'
        ), recursive := true)
        from _current where kind in ('model', 'evaluation')
    );
create temp view _evaluations as
    select id, properties::json as p, p ->> '$."swath:model"' as model,
           p ->> '$."swath:study"' as study
    from _current where kind = 'evaluation';
create temp view areas as
    select id, output, model, probability_sample, s.season, unnest(s.classes, recursive := true)
    from (
        select id, p ->> '$."swath:output"' as output, model,
               (p ->> '$."swath:settings".probability_sample')::boolean as probability_sample,
               unnest(from_json(p -> '$."swath:areas"', '[{"season": "varchar", "classes": [{
                   "class": "integer", "name": "varchar", "mapped": "double", "adjusted": "double",
                   "low": "double", "high": "double", "samples": "bigint"}]}]')) as s
        from _evaluations
    );
create temp view dissimilarities as
    select id, model, unnest(from_json(p -> '$."swath:dissimilarities"',
        '[{"name": "varchar", "other": "varchar", "band": "varchar", "value": "double"}]'
    ), recursive := true)
    from _evaluations;
create temp view studies as
    select study, r.model, r.settings, split, unnest(map_keys(r.scores)) as metric,
           unnest(map_values(r.scores)) as value
    from (
        select study, p ->> '$."swath:split"' as split, unnest(from_json(p -> '$."swath:runs"',
            '[{"model": "varchar", "settings": "json", "scores": "map(varchar, double)"}]')) as r
        from _evaluations
    );
create temp view mcnemar as
    select study, unnest(from_json(p -> '$."swath:mcnemar"', '[{
        "fraction": "double", "arch": "varchar", "other_arch": "varchar", "model": "varchar",
        "other_model": "varchar", "wins": "bigint", "losses": "bigint", "chi2": "double",
        "p": "double"}]'), recursive := true)
    from _evaluations;
"""
_VIEWS = {it.split()[3]: f"{it};" for it in _PUBLIC.split(";")[:-1]}
_EVALUATIONS = _VIEWS.pop("_evaluations")
_VIEWS |= {"lineage": "", "_stale": ""}  # which STALE defines


def connect(path: Path | str = ":memory:") -> duckdb.DuckDBPyConnection:
    """A database that works in UTC and never downloads an extension."""
    connection = duckdb.connect(path, config={"autoinstall_known_extensions": False})
    connection.execute("set global timezone = 'UTC'; set enable_progress_bar = false")
    return connection


shared = cache(connect)  # each query takes a cursor of it, with views of its own
_last = threading.local()


def over(files: Sequence[str], as_of: datetime | None) -> duckdb.DuckDBPyConnection:
    """This thread's cursor with `_rows` and `_current`. Defining them takes as long as a search."""
    if getattr(_last, "snapshot", None) != (snapshot := (tuple(files), as_of)):
        create(cursor := shared().cursor(), files, as_of)
        _last.cursor, _last.snapshot = cursor, snapshot
    return _last.cursor


def create(
    connection: duckdb.DuckDBPyConnection,
    files: Sequence[str],
    as_of: datetime | None = None,
    *,
    public: str | None = None,
) -> None:
    """Define `_rows` and `_current` over these files and the documented views that `public` names.

    If it names none, as in `show tables`, it gets all.
    """
    source = parquet(files)
    if not files:
        from swath_catalog import table

        source = table.EMPTY
    script = _BASE.format(source=source + (f" where committed <= '{as_of}'" if as_of else ""))
    if public is not None:
        named = [text for name, text in _VIEWS.items() if name in public.lower()]
        script += STALE + (_EVALUATIONS + "".join(named) if named else _PUBLIC)
    connection.execute(script)


def parquet(files: Sequence[str], *, union: bool = False) -> str:
    """With `union`, the files may differ in their columns."""
    listed = ", ".join(map(_path_literal, files))
    return f"read_parquet([{listed}], union_by_name = {union}, hive_partitioning = false)"


def _path_literal(path: str) -> str:
    # read_parquet treats *, ? and [ as patterns, and brackets make them plain characters.
    return _literal(re.sub(r"[*?[]", r"[\g<0>]", path))


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
