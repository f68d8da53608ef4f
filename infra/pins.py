"""Print the versions in this environment as a constraints file."""

import re
from importlib.metadata import distributions

print("# Written by `make pins`. Python 3.11 cannot have the newest of some, and takes what fits.")
pins = set()
for found in distributions():
    name = re.sub(r"[-_.]+", "-", found.name).lower()
    from_conda = (found.read_text("INSTALLER") or "").strip() not in ("uv", "pip")
    if name == "swath" or (from_conda and name not in ("torch", "torchvision")):
        continue
    needs_newer = re.search(r">= ?3\.1[2-9]", found.metadata.get("Requires-Python", ""))
    marker = '; python_version >= "3.12"' if needs_newer else ""
    pins.add(f"{name}=={found.version}{marker}")
print(*sorted(pins), sep="\n")
