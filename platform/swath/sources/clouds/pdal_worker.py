"""A program that runs the PDAL pipeline on its standard input, and prints the points.

Each array is a line of JSON with its type and length, and then its bytes.
"""

import json
import os
import sys
from pathlib import Path

_POINTS = 1 << 18


def main() -> None:
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a filter prints stays out of the points
    # As activating the conda environment would: the wheels' own copies are of other versions.
    for name, folder in (("PROJ_DATA", "proj"), ("GDAL_DATA", "gdal")):
        if (path := Path(sys.prefix, "share", folder)).is_dir():
            os.environ[name] = str(path)
    import pdal

    try:
        pipeline = pdal.Pipeline(sys.stdin.read())
        if pipeline.streamable:
            arrays = pipeline.iterator(chunk_size=_POINTS)
        else:
            pipeline.execute()
            arrays = pipeline.arrays
        for array in arrays:
            for start in range(0, len(array), _POINTS):
                part = array[start : start + _POINTS]
                out.write(json.dumps([part.dtype.descr, len(part)]).encode() + b"\n")
                out.write(part.tobytes())
        out.flush()
    except (RuntimeError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
