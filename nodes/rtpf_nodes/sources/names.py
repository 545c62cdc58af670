"""The names of fields, which people and headers spell in many ways."""

import re
from collections.abc import Iterable

from rtpf_nodes.tables.table import words

# An index or an axis in brackets is part of the name.
_UNIT = re.compile(r"[(\[](?!(?:\d+|[xyzXYZ])[)\]])([^()\[\]]*)[)\]]$")


def bracketed(name: str) -> str | None:
    """The unit at the end of a name, as in "height (ft)"."""
    return found[1].strip() if (found := _UNIT.search(name)) else None


def essence(name: str) -> list[str]:
    """Its words, without a unit."""
    return words(_UNIT.sub("", name))


def meant(name: str, fields: Iterable[str]) -> str | None:
    """The one field that differs from `name` only in case, punctuation or a unit."""
    spelt = "".join(essence(name))
    alike = [each for each in fields if "".join(essence(each)) == spelt]
    if "." in name:  # it may name another record, which a field of this one must not stand for
        alike = [each for each in alike if "." in each]
    return alike[0] if spelt and len(alike) == 1 else None
