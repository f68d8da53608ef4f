"""The collection that a step writes to."""

from __future__ import annotations

from collections.abc import Callable

from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import EVALUATIONS, MODELS, Item, check_name


def stored(catalog: Catalog, to: str, what: str, is_own: Callable[[Item], bool]) -> dict[str, Item]:
    """Its items by id. One that holds anything but `what` the step makes is refused."""
    items = catalog.current(check_name(to))
    if to in (MODELS, EVALUATIONS) or not all(map(is_own, items)):
        raise SwathError(f"The collection '{to}' is not for {what}. Choose another for --to.")
    return {item.id: item for item in items}
