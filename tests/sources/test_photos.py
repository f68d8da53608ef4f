import json
import os
import pickle
import shutil
import struct
import warnings
from datetime import UTC, datetime

import cv2
import numpy as np
import pytest
import rasterio
import zarr
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import IFDRational
from rasterio.control import GroundControlPoint

from swath import options
from swath.jobs import BatchError, Plan
from swath.sources.photos import ingest, pixels, recognises
from swath.store import photos

NOON = "2024:06:01 12:00:00"
FIELD = {
    "GPSLatitude": (35, 30, 0),
    "GPSLatitudeRef": "N",
    "GPSLongitude": (127, 15, 36),
    "GPSLongitudeRef": "E",
}
ELSEWHERE = FIELD | {"GPSLatitude": (36, 0, 0)}
GPS_TIME = {"GPSDateStamp": "2024:06:01", "GPSTimeStamp": (2, 59, 58.5)}


def noise(shape=(24, 40, 3), seed=0, dtype="uint8"):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, True)


def photo(path, image=None, *, seed=0, saving=None, **tags):
    """A synthetic photo, with EXIF tags by name."""
    exif = Image.Exif()
    for name, value in tags.items():
        if name.startswith("GPS"):
            exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS[name]] = value
        else:
            tag = ExifTags.Base[name]
            (exif.get_ifd(ExifTags.IFD.Exif) if tag > 36000 else exif)[tag] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    saving = {
        "subsampling": 0,
        **(saving or {}),
    }  # JPEG libraries spread thinned colour differently
    (image or Image.fromarray(noise(seed=seed))).save(path, exif=exif.tobytes(), **saving)
    return path


def by_gdal(path, planes, **profile):
    count, height, width = planes.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(
            path, "w", count=count, height=height, width=width, dtype=planes.dtype, **profile
        ) as file,
    ):
        file.write(planes)
    return path


def by_pillow(path, mode=None):
    with path.open("rb") as file, Image.open(file) as image:
        upright = ImageOps.exif_transpose(image)
        return np.atleast_3d(upright.convert(mode) if mode else upright)


def one(ws, path, **settings):
    (item,) = ws.ingest(path, "photos", **settings).items
    return item


def refusal(ws, path, **settings):
    with pytest.raises(BatchError) as caught:
        ws.ingest(path, "photos", **settings)
    (failure,) = caught.value.report.failed
    return failure.message


def test_every_real_photo_has_its_pixels_place_and_time(ws, data):
    paths = sorted((data / "uav/photos").iterdir())
    items = {i.properties["title"]: i for i in ws.ingest(data / "uav/photos", "photos").items}
    assert sorted(items) == [path.name for path in paths]
    for path in paths:
        item = items[path.name]
        with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
            tags = file.tags() | file.tags(ns="EXIF")
        numbers = {
            name: np.array(tags[f"EXIF_GPS{name}"].replace("(", "").replace(")", "").split(), float)
            for name in ("Longitude", "Latitude", "Altitude")
        }
        place = [
            numbers[name]
            @ [1, 1 / 60, 1 / 3600]
            * (-1 if tags[f"EXIF_GPS{name}Ref"] in "SW" else 1)
            for name in ("Longitude", "Latitude")
        ]
        assert item.kind == "photo"
        assert item.geometry.coords[0] == pytest.approx(place, abs=1e-7)
        assert item.properties["swath:altitude"] == pytest.approx(numbers["Altitude"][0], abs=1e-3)
        assert f"{item.datetime:%Y:%m:%d %H:%M:%S}" == tags["EXIF_DateTimeOriginal"]
        found, expected = ws.photo(item), by_pillow(path)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert abs(found - expected.astype(int)).mean() < 1  # JPEG libraries differ a little
        assert tags.get("EXIF_BodySerialNumber", "no serial") not in json.dumps(item.properties)
    assert str(ws.ingest(data / "uav/photos", "photos")) == "6 unchanged"


def test_no_real_raster_is_a_photo(data):
    folders = "odd_rasters", "products", "uav/ortho"
    paths = [path for folder in folders for path in (data / folder).rglob("*") if path.is_file()]
    assert paths and not [path for path in paths if recognises(path, options.Ingest())]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_all_eight_orientations_come_out_upright(ws, tmp_path, suffix):
    image = Image.fromarray(noise((photos.STRIP + 78, 30, 3)))
    for turn in range(1, 9):
        photo(tmp_path / f"in/{turn}.{suffix}", image, Orientation=turn)
    items = ws.ingest(tmp_path / "in", "photos").items
    assert len(items) == 8
    for item in items:
        expected = by_pillow(tmp_path / "in" / item.properties["title"])
        np.testing.assert_allclose(photos.read(ws.root, item), expected, atol=suffix == "jpg")
        small = np.asarray(Image.fromarray(expected).reduce(4), int)
        overview = photos.read(ws.root, item, side=7)
        assert sorted(overview.shape) == [3, 7, 275]
        assert abs(small[: overview.shape[0], : overview.shape[1]] - overview).max() <= 1


@pytest.mark.parametrize(
    ("name", "mode", "stored", "saving"),
    [
        ("a.jpg", "L", "L", {}),
        ("a.JPEG", "RGB", "RGB", {"progressive": True}),
        ("a.jpg", "CMYK", "RGB", {}),
        ("a.jpg", "RGB", "RGB", {"format": "PNG"}),
        ("a.png", "1", "L", {}),
        ("a.png", "LA", "LA", {}),
        ("a.png", "RGBA", "RGBA", {}),
        ("a.png", "P", "RGB", {}),
        ("a.png", "P", "RGBA", {"transparency": 3}),
        ("a.tif", "1", "L", {}),
        ("a.tif", "P", "RGB", {}),
        ("a.tif", "RGBA", "RGBA", {}),
        ("a.tif", "CMYK", "RGB", {}),
        ("a.tif", "F", "F", {}),
        ("a.tif", "I", "I", {}),
    ],
)
def test_each_colour_mode_matches_pillow(ws, tmp_path, name, mode, stored, saving):
    source = Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (40, 24), noise((24, 40, 4)))
    image = source.convert("RGB").quantize() if mode == "P" else source.convert(mode)
    path = photo(tmp_path / name, image, saving=saving, Orientation=6)
    item = one(ws, path)
    found, expected = photos.read(ws.root, item), by_pillow(path, stored)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, atol=mode == "CMYK")
    shown = photos.read(ws.root, item, rgb=True)
    assert (shown.shape, shown.dtype) == ((40, 24, 3), np.uint8)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_colour_keeps_its_depth(ws, tmp_path, suffix):
    rgb = noise(dtype="uint16")
    cv2.imwrite(path := tmp_path / f"deep.{suffix}", rgb[..., ::-1])
    item = one(ws, path)
    np.testing.assert_array_equal(photos.read(ws.root, item), rgb, strict=True)
    np.testing.assert_array_equal(photos.read(ws.root, item, rgb=True), rgb >> 8)


def test_a_tiff_with_white_as_zero_is_no_negative(ws, tmp_path):
    path = by_gdal(tmp_path / "a.tif", noise((1, 9, 9)), photometric="MINISWHITE")
    np.testing.assert_array_equal(photos.read(ws.root, one(ws, path)), by_pillow(path))


def test_transparent_parts_are_white_in_rgb(ws, tmp_path):
    rgba = np.array([[(10, 20, 30, 0), (10, 20, 30, 255)]], np.uint8)
    item = one(ws, photo(tmp_path / "a.png", Image.fromarray(rgba)))
    assert photos.read(ws.root, item, rgb=True).tolist() == [[[255, 255, 255], [10, 20, 30]]]


def test_an_mpo_gives_its_first_picture(ws, tmp_path):
    more = {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}
    path = photo(tmp_path / "DJI_0001.JPG", saving=more, **FIELD)
    item = one(ws, path)
    np.testing.assert_array_equal(photos.read(ws.root, item), by_pillow(path))
    assert item.geometry.coords[0] == pytest.approx((127.26, 35.5))


def test_models_read_the_smallest_copy_that_is_large_enough(ws, tmp_path):
    item = one(ws, photo(tmp_path / "a.jpg", Image.new("RGB", (2400, 1600), (200, 120, 40))))
    heights = [len(photos.read(ws.root, item, side=side)) for side in (160, 224, 401, 9000, None)]
    assert heights == [200, 400, 1600, 1600, 1600]
    group = zarr.open_group(ws.root / item.assets["data"]["href"], mode="r")
    assert group["pixels"][:, -1, -1].tolist() == pytest.approx([200, 120, 40], abs=3)
    with Image.open(ws.root / item.assets["preview"]["href"]) as preview:
        assert preview.size == (300, 200)
        assert preview.getpixel((9, 9)) == pytest.approx((200, 120, 40), abs=3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_hemispheres_and_depths_are_signed(ws, tmp_path, suffix):
    signs = {"GPSLatitudeRef": "S", "GPSLongitudeRef": "w", "GPSAltitudeRef": b"\x01"}
    item = one(ws, photo(tmp_path / f"a.{suffix}", **FIELD | signs, GPSAltitude=12.5))
    assert item.geometry.coords[0] == pytest.approx((-127.26, -35.5))
    assert item.properties["swath:altitude"] == -12.5


def test_exif_after_the_pixels_of_a_png_is_found(ws, tmp_path):
    raw = (path := photo(tmp_path / "a.png", **FIELD)).read_bytes()
    start, end = raw.index(b"eXIf") - 4, raw.index(b"IDAT") - 4
    path.write_bytes(raw[:start] + raw[end:-12] + raw[start:end] + raw[-12:])
    assert one(ws, path).geometry.y == 35.5


@pytest.mark.parametrize(
    "fault",
    [
        {"GPSLatitude": (0, 0, 0), "GPSLongitude": (0, 0, 0)},
        {"GPSStatus": "V"},
        {"GPSLatitude": (IFDRational(0, 0),) * 3},
        {"GPSLatitude": (95, 0, 0)},
        {"GPSLongitudeRef": ""},
    ],
)
def test_a_false_fix_is_no_place(ws, tmp_path, fault):
    item = one(ws, photo(tmp_path / "a.jpg", **FIELD | fault, GPSAltitude=5.0))
    assert item.geometry.is_empty and "swath:altitude" not in item.properties


@pytest.mark.parametrize(
    ("name", "tags", "time", "origin", "clock"),
    [
        ("a", {"DateTimeOriginal": NOON} | GPS_TIME, "06-01T02:59:58.5", "metadata", "gps"),
        (
            "a",
            {"DateTimeOriginal": NOON, "OffsetTimeOriginal": "+09:00", "SubsecTimeOriginal": "25"},
            *("06-01T03:00:00.25", "metadata", "zoned"),
        ),
        (
            "2024-01-01",
            {"DateTimeOriginal": NOON, "OffsetTimeOriginal": "  :  "},
            *("06-01T12:00", "metadata", "zoneless"),
        ),
        (
            "a",
            {"DateTimeOriginal": NOON} | GPS_TIME | {"GPSDateStamp": "1970:01:01"},
            *("06-01T12:00", "metadata", "zoneless"),
        ),
        (
            "week-rollover",
            {"DateTimeOriginal": NOON} | GPS_TIME | {"GPSDateStamp": "2004:10:16"},
            *("06-01T02:59:58.5", "metadata", "gps"),
        ),
        ("a", {"DateTimeOriginal": "2024/06/01 12:00:00"}, "06-01T12:00", "metadata", "zoneless"),
        (
            "IMG_20240502_081500",
            {"DateTimeOriginal": "0000:00:00 00:00:00", "DateTime": NOON},
            *("05-02T08:15", "name", None),
        ),
        ("a", {"DateTime": NOON}, "06-01T12:00", "file", None),
        ("20190415-459a-4e56-88e3-51ca0aeffadd leaf", {}, "03-04T00:00", "file", None),
    ],
)
def test_the_best_clock_dates_a_photo(ws, tmp_path, name, tags, time, origin, clock):
    path = photo(tmp_path / f"{name}.jpg", **tags)
    os.utime(path, (datetime(2024, 3, 4, tzinfo=UTC).timestamp(),) * 2)
    item = one(ws, path)
    assert item.datetime == datetime.fromisoformat(f"2024-{time}Z")
    assert item.properties["swath:dated_by"] == origin
    assert item.properties.get("swath:clock") == clock


def test_the_datetime_option_redates_the_item(ws, tmp_path):
    first = one(ws, path := photo(tmp_path / "a.jpg", **GPS_TIME))
    item = one(ws, path, datetime="2020-02-03T04:05:06Z")
    assert (item.id, item.version) == (first.id, 2)
    assert item.datetime == datetime(2020, 2, 3, 4, 5, 6, tzinfo=UTC)


def test_garbage_exif_never_fails_a_photo(ws, tmp_path):
    path = photo(tmp_path / "a.jpg", Make="X", DateTimeOriginal=NOON, **FIELD, **GPS_TIME)
    raw, random = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0)
    start = path.read_bytes().index(b"Exif") + 6
    length = int.from_bytes(raw[start - 8 : start - 6].tobytes()) - 8
    (tmp_path / "in").mkdir()
    for number in range(150):
        spoilt = raw.copy()
        spoilt[start + random.integers(length, size=8)] = random.integers(256, size=8)
        spoilt.tofile(tmp_path / f"in/{number}.jpg")
    items = ws.ingest(tmp_path / "in", "photos").written
    assert len(items) == 150
    np.testing.assert_array_equal(photos.read(ws.root, items[0]), by_pillow(path))


def test_owners_and_serial_numbers_are_not_stored(ws, tmp_path):
    private = dict.fromkeys(("Artist", "CameraOwnerName", "BodySerialNumber"), "PRIVATE")
    item = one(ws, photo(tmp_path / "밭 1.jpg", Make="DJI", Model="FC6310", **private))
    assert (item.properties["title"], item.properties["swath:camera"]) == ("밭 1.jpg", "DJI FC6310")
    files = [path.read_bytes() for path in (ws.root / "assets").rglob("*") if path.is_file()]
    assert b"PRIVATE" not in b"".join([*files, json.dumps(item.properties).encode()])


def test_namesakes_and_bursts_never_collide_and_copies_are_one(ws, tmp_path):
    for seed, name in enumerate(["a/1.jpg", "b/1.jpg", "b/2.jpg"]):
        photo(tmp_path / "in" / name, seed=seed, DateTimeOriginal=NOON, **FIELD)
    shutil.copy(tmp_path / "in/b/2.jpg", tmp_path / "in/a/2 (1).jpg")
    items = ws.ingest(tmp_path / "in", "photos").written
    assert sorted(item.properties["title"] for item in items) == ["1.jpg", "1.jpg", "2.jpg"]
    moved = shutil.move(tmp_path / "in", tmp_path / "moved")
    assert str(ws.ingest(moved, "photos")) == "3 unchanged"
    assert {item.id for item in ws.ingest(moved, "other").written} == {item.id for item in items}


def test_a_date_in_a_new_name_is_taken_once(ws, tmp_path):
    one(ws, path := photo(tmp_path / "a.jpg"))
    assert one(ws, shutil.copy(path, tmp_path / "2024-05-02.jpg")).datetime.day == 2
    assert str(ws.ingest(path, "photos")) == "1 unchanged"


@pytest.mark.parametrize(
    ("after", "outcome"),
    [
        ({"seed": 1, "DateTimeOriginal": NOON, **FIELD}, "1 replaced"),  # retouched
        ({"seed": 1}, "1 replaced"),  # by an editor that drops EXIF
        ({"DateTimeOriginal": NOON, **ELSEWHERE}, "1 replaced"),  # its place corrected
        ({"DateTimeOriginal": "2024:06:02 03:00:00", **FIELD}, "1 replaced"),  # its clock
        ({"seed": 1, "DateTimeOriginal": "2024:06:01 12:30:00", **FIELD}, "1 new"),
        ({"DateTimeOriginal": "2024:07:01 09:00:00", **ELSEWHERE}, "1 new"),
        ({"seed": 1, **ELSEWHERE}, "1 new"),
    ],
)
def test_an_edit_supersedes_and_a_reused_name_does_not(ws, tmp_path, after, outcome):
    one(ws, path := photo(tmp_path / "DJI_0001.JPG", DateTimeOriginal=NOON, **FIELD))
    assert str(ws.ingest(photo(path, **after), "photos")) == outcome
    assert len(ws.search("photos")) == (2 if outcome == "1 new" else 1)
    assert str(ws.ingest(path, "photos")) == "1 unchanged"


def test_an_edit_on_a_reused_card_supersedes_the_latest_photo(ws, tmp_path):
    path = tmp_path / "DJI_0001.JPG"
    for day in range(1, 5):
        latest = one(ws, photo(path, seed=day, DateTimeOriginal=f"2024:06:0{day} 12:00:00"))
    assert one(ws, photo(path, seed=9)).id == latest.id


def test_an_original_does_not_overwrite_its_edit(ws, tmp_path):
    one(ws, path := photo(tmp_path / "a.jpg"))
    backup = shutil.copy(path, tmp_path / "backup.jpg")
    assert str(ws.ingest(photo(path, seed=1), "photos")) == "1 replaced"
    assert str(ws.ingest([path, backup], "photos")) == "1 new, 1 unchanged"


@pytest.mark.parametrize(
    "box",
    [{"bbox": "127,35,128,35.7"}, {"bbox": "3e5,3.9e6,4e5,3.95e6", "bbox_crs": "EPSG:32652"}],
)
def test_a_box_keeps_only_the_photos_inside(ws, tmp_path, box):
    for name, tags in {"in": FIELD, "out": ELSEWHERE, "nowhere": {}}.items():
        photo(tmp_path / f"card/{name}.jpg", **tags)
    report = ws.ingest(tmp_path / "card", "photos", **box)
    assert [item.properties["title"] for item in report.items] == ["in.jpg"]
    assert report.notes == ["Left out 2 of 3 photos: 1 outside --bbox, 1 with no GPS fix."]


def test_options_for_rasters_are_not_dropped_in_silence(ws, tmp_path):
    report = ws.ingest(photo(tmp_path / "a.jpg"), "photos", resolution=2)
    assert report.notes == ["Photos are stored as they are, without --resolution."]


@pytest.mark.parametrize(
    ("name", "sidecar", "is_photo"),
    [
        ("a.jpg", "a.jgw", False),
        ("A.JPG", "A.JGW", False),
        ("a.png", "a.pngw", False),
        ("a.png", "a.wld", False),
        ("a.tif", "a.tfw", False),
        ("a.tif", "a.RPB", False),
        ("a.tif", "a_rpc.txt", False),
        ("a.jpg", "a.jpg.aux.xml", True),
        ("a.jpg", "a.tfw", True),
    ],
)
def test_a_sidecar_can_make_a_picture_a_raster(tmp_path, name, sidecar, is_photo):
    path = photo(tmp_path / name)
    assert recognises(path, options.Ingest())
    (tmp_path / sidecar).write_text("<PAMDataset/>")
    assert recognises(path, options.Ingest()) == is_photo
    assert recognises(path, options.Ingest(kind="photos"))


@pytest.mark.parametrize(
    ("name", "profile"),
    [("a.png", {}), ("a.tif", {}), ("a.tif", {"BIGTIFF": "YES", "ENDIANNESS": "BIG"})],
)
def test_georeferencing_makes_a_picture_a_raster(ws, tmp_path, name, profile):
    planes = noise((3, 8, 8))
    np.testing.assert_array_equal(
        photos.read(ws.root, one(ws, by_gdal(tmp_path / name, planes, **profile))),
        np.moveaxis(planes, 0, -1),
    )
    gcps = [GroundControlPoint(n, n * n, 127 + n, 35 + n) for n in range(3)]
    for placed in ({"transform": rasterio.Affine(2, 0, 9, 0, -2, 9)}, {"gcps": gcps, "crs": 4326}):
        path = by_gdal(tmp_path / name, planes, **profile, **placed)
        assert not recognises(path, options.Ingest())


def test_probing_tells_a_camera_from_a_logo_and_jobs_can_be_pickled(tmp_path):
    paths = photo(tmp_path / "a.jpg", Make="DJI"), photo(tmp_path / "logo.png", Software="GIMP")
    found = [ingest.probe(path, options.Ingest(), {}) for path in paths]
    assert [file.from_camera for file in found] == [True, False]
    ingest.plan(tmp_path, "photos", found, [], plan := Plan())
    (item,) = pickle.loads(pickle.dumps(plan.jobs[0])).work().put
    assert item.properties["title"] == "a.jpg"


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("share", [0.002, 0.5, 0.97])
def test_a_truncated_file_is_refused_and_its_item_stays(ws, tmp_path, suffix, share):
    item = one(ws, path := photo(tmp_path / f"a.{suffix}", Image.fromarray(noise((99, 99, 3)))))
    os.truncate(path, int(path.stat().st_size * share))
    assert "truncated or damaged" in refusal(ws, path, kind="photos")
    assert [found.fingerprint for found in ws.search("photos")] == [item.fingerprint]
    assert len(list((ws.root / "assets/photos").iterdir())) == 1


def test_a_jpeg_with_part_of_its_data_missing_is_refused(ws, tmp_path):
    raw = (path := photo(tmp_path / "a.jpg", Image.fromarray(noise((99, 99, 3))))).read_bytes()
    path.write_bytes(raw[: len(raw) // 2] + raw[-2:])
    assert "truncated or damaged" in refusal(ws, path)


@pytest.mark.parametrize(
    ("usual", "quirk"),
    [
        (b"\xff\xda", b"\0\0\0\xff\xda"),
        (b"\xff\xd9", bytes(40) + b"\xff\xd9a phone's trailer"),
        (b"\x11\x00\x3f\x00", b"\x11\x00\x00\x00"),  # Samsung's scan header
    ],
)
def test_the_quirks_of_cameras_do_no_harm(ws, tmp_path, usual, quirk):
    path = photo(tmp_path / "a.jpg", Image.fromarray(noise((2100, 16, 3))))
    raw, expected = path.read_bytes(), by_pillow(path)
    assert usual in raw
    path.write_bytes(raw.replace(usual, quirk, 1))
    np.testing.assert_allclose(ws.photo(one(ws, path)), expected, atol=1)


def test_what_is_no_photo_is_refused_with_its_cause(ws, tmp_path):
    (tmp_path / "a.jpg").write_text("<html>Not found</html>")
    assert "not a JPEG, PNG or TIFF" in refusal(ws, tmp_path / "a.jpg")
    raw = photo(tmp_path / "a.dng", saving={"format": "TIFF"}, NewSubfileType=1)
    assert "Export it as JPEG" in refusal(ws, raw, kind="photos")
    lab = photo(tmp_path / "b.tif", Image.new("LAB", (4, 4)), Orientation=6)
    assert "Export it as RGB" in refusal(ws, lab)
    assert "complex" in refusal(ws, by_gdal(tmp_path / "c.tif", np.ones((1, 4, 4), "complex64")))
    assert "40 channels" in refusal(ws, by_gdal(tmp_path / "d.tif", noise((40, 4, 4))))


def test_the_limit_lies_between_the_largest_cameras_and_a_bomb(ws, tmp_path):
    raw = (path := photo(tmp_path / "a.jpg", **FIELD)).read_bytes()
    size = struct.pack(">HH", 24, 40)
    path.write_bytes(raw.replace(size, struct.pack(">HH", 12_240, 16_320), 1))
    picture, shot = pixels.inspect(path)
    assert picture.large and shot.position
    path.write_bytes(raw.replace(size, struct.pack(">HH", 60_000, 60_000), 1))
    assert "60,000 x 60,000 pixels" in refusal(ws, path)
