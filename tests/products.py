"""Small synthetic satellite products, laid out as their providers do."""

import json

import numpy as np
import pyproj
import rasterio
from rasterio.control import GroundControlPoint

from tests import make

SAFE = "S2B_MSIL2A_20230601T100029_N0509_R122_T33TWK_20230601T120000"
GRD = "S1A_IW_GRDH_1SDV_20210809T173953_20210809T174018_039156_049F13_6FF8"
NATIVE = {"B04": 10, "B08": 10, "B11": 20, "SCL": 20, "B01": 60}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def s2_band(path, name, metres, value=3000):
    """120 m square. The first row of pixels is empty, and the last is under cloud."""
    side = 120 // metres
    data = np.full((side, side), 4 if name == "SCL" else value, "u1" if name == "SCL" else "u2")
    data[0], data[-1] = 0, 9 if name == "SCL" else value
    path.parent.mkdir(parents=True, exist_ok=True)
    lossless = {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}
    profile = lossless if path.suffix == ".jp2" else {"driver": "GTiff"}
    place = {"crs": make.CRS, "transform": make.grid(size=metres)}
    with rasterio.open(
        path, "w", width=side, height=side, count=1, dtype=data.dtype, **place, **profile
    ) as file:
        file.write(data, 1)
    return path


def safe(parent, name=SAFE, offset=-1000):
    """Each band is also there at the coarser sizes, with another value."""
    folder = parent / f"{name}.SAFE"
    shifts = "".join(f'<BOA_ADD_OFFSET band_id="{n}">{offset}</BOA_ADD_OFFSET>' for n in range(13))
    write(
        folder / "MTD_MSIL2A.xml",
        '<n1:Product xmlns:n1="urn:x"><n1:Info>'
        f"<PRODUCT_URI>{name}.SAFE</PRODUCT_URI>"
        "<PRODUCT_START_TIME>2023-06-01T10:00:29.024Z</PRODUCT_START_TIME>"
        f"<PROCESSING_BASELINE>{name[28:30]}.{name[30:32]}</PROCESSING_BASELINE>"
        f"<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>{shifts if offset else ''}"
        "</n1:Info></n1:Product>",
    )
    granule = folder / "GRANULE/L2A_T33TWK_A032566_20230601T100029"
    for band, native in NATIVE.items():
        for metres in (size for size in (10, 20, 60) if size >= native):
            path = granule / f"IMG_DATA/R{metres}m/T33TWK_20230601T100029_{band}_{metres}m.jp2"
            s2_band(path, band, metres, 3000 if metres == native else 7)
    s2_band(granule / "QI_DATA/MSK_DETFOO_B04.jp2", "SCL", 10)
    s2_band(granule / "QI_DATA/MSK_CLDPRB_20m.jp2", "SCL", 20)
    return folder


def grd(parent, counts, *, tables=True, size=None, lon=10.0, name=GRD):
    """A pass of 10 m pixels, turned by 12 degrees. The gain is 500 + column + row / 2."""
    folder = parent / f"{name}.SAFE"
    stem = "s1a-iw-grd-vv-20210809t173953-20210809t174018-039156-049f13-001"
    height, width = counts.shape
    points = [
        GroundControlPoint(row, col, *grd_position(col, row, lon))
        for row in np.linspace(0, height, 4)
        for col in np.linspace(0, width, 5)
    ]
    (folder / "measurement").mkdir(parents=True)
    with rasterio.open(
        folder / f"measurement/{stem}.tiff", "w", "GTiff", width, height, 1,
        dtype=counts.dtype, gcps=points, crs="EPSG:4326",
    ) as file:  # fmt: skip
        file.write(counts, 1)
    write(folder / "manifest.safe", "<x><pass>ASCENDING</pass></x>")
    lines, samples = size or counts.shape
    if tables:
        vectors = "".join(
            f"<calibrationVector><line>{line}</line><pixel>0 {samples - 1}</pixel>"
            f"<sigmaNought>{500 + line / 2} {499 + samples + line / 2}</sigmaNought>"
            "</calibrationVector>"
            for line in (0, lines // 3, lines + 20)
        )
        write(folder / f"annotation/calibration/calibration-{stem}.xml", f"<x>{vectors}</x>")
        sizes = (
            f"<numberOfSamples>{samples}</numberOfSamples><numberOfLines>{lines}</numberOfLines>"
        )
        write(folder / f"annotation/{stem}.xml", f"<x>{sizes}</x>")
    return folder


def grd_position(col, row, lon=10.0):
    turn = np.radians(12)
    x, y = (10 * (col * np.cos(turn + t) - row * np.sin(turn + t)) for t in (0, -np.pi / 2))
    return pyproj.Proj(proj="aeqd", lat_0=45, lon_0=lon, ellps="WGS84")(x, y, inverse=True)
