import json
from importlib.resources import files
from pathlib import Path

import jsonschema
import pystac.validation
import pytest
from blake3 import blake3
from referencing import Registry, Resource

SCHEMAS = files("pystac") / "extensions" / "json-schema"


@pytest.fixture
def documents(farm):
    return [farm.show(str(item.key)) for item in farm.search()]


def schema(name):
    return json.loads((SCHEMAS / f"{name}.json").read_text())


def validate(document, against):
    names = ("classification/v1.1.0", "raster/v1.1.0")
    known = [(schema(n)["$id"].rstrip("#"), Resource.from_contents(schema(n))) for n in names]
    jsonschema.Draft7Validator(against, registry=Registry().with_resources(known)).validate(
        document
    )


def test_items_and_collections_are_valid_stac(farm, documents):
    assert len({document["properties"]["swath:kind"] for document in documents}) == 6
    for document in documents + farm.show()["collections"]:
        json.dumps(document, allow_nan=False)
        assert pystac.validation.validate_dict(document, extensions=[])


def test_extensions_are_declared_and_valid(documents):
    """Against the schemas that pystac ships. It has none for the current eo, raster and others."""
    declared = set()
    for document in documents:
        for url in document["stac_extensions"]:
            name = "/".join(url.split("/")[3:5])
            declared.add(name.split("/")[0])
            if (SCHEMAS / f"{name}.json").is_file():
                validate(document, schema(name))
    assert declared == {
        *("projection", "raster", "eo", "pointcloud"),
        *("classification", "processing", "mlm", "file"),
    }


def test_fields_that_the_item_schemas_do_not_reach_are_valid(documents):
    def fields(name):
        return {"$ref": "#/definitions/fields", "definitions": schema(name)["definitions"]}

    for document in documents:
        validate(document["properties"], fields("pointcloud/v1.0.0"))
        for asset in document["assets"].values():
            for band in asset.get("bands", ()):
                validate(band, fields("classification/v2.0.0"))


def test_assets_of_a_moved_workspace_are_there_and_match_their_checksums(farm, documents):
    assets = [asset for document in documents for asset in document["assets"].values()]
    assert all(Path(a["href"]).exists() and a["href"].startswith(str(farm.root)) for a in assets)
    for asset in (asset for asset in assets if "file:checksum" in asset):
        content = Path(asset["href"]).read_bytes()
        assert asset["file:checksum"] == "1e20" + blake3(content).hexdigest()
        assert asset["file:size"] == len(content)


def test_the_catalog_holds_no_path_of_the_machine(farm, tmp_path):
    rows = farm.sql("select properties::varchar || assets::varchar from history").fetchall()
    assert not any(str(tmp_path.parent) in text for (text,) in rows)


def test_a_map_links_to_its_model_and_scenes(farm):
    (item,) = farm.search("maps")
    links = pystac.Item.from_dict(farm.show(str(item.key))).get_links("derived_from")
    scenes = {f"collections/scenes/items/{scene.id}" for scene in farm.search("scenes")}
    assert {link.target for link in links} == {"collections/models/items/cnn", *scenes}
