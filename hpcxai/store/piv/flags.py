"""What flag columns mean."""

import re
from collections.abc import Mapping

import numpy as np

from hpcxai.store.piv.names import split_label
from hpcxai.store.piv.settings import Layout

_BAD = {"bad", "disabled", "inactive", "invalid", "masked", "missing", "noresult", "outlier", "rejected"}
_GOOD = {"active", "good", "gooddata", "ok", "otherpeak", "valid", "validdata"}
_EDITED = {"filtered", "interpolated", "manualedit", "replaced"}


def is_flag(label: str, layout: Layout) -> bool:
    pattern = "flag|mask|status|valid|outlier|typevector|vectortype|^chc$|^type$"
    return label in (layout.good_flags or {}) or bool(re.search(pattern, split_label(label)[0]))


def parse_legend(text: str) -> dict[int, str]:
    """The codes in `0=Disabled, 1=NoResult` or `{"0": "INACTIVE", "1": "ACTIVE"}`."""
    return {int(code): word for code, word in re.findall(r'(-?\d+)"?\s*[=:]\s*"?([A-Za-z][A-Za-z_ ]*)', text)}


def good_vectors(label: str, values: np.ndarray, legend: Mapping[int, str], format: str) -> np.ndarray | None:
    """Which vectors a flag column passes, or None if its meaning is unknown."""
    name = split_label(label)[0]
    words = {code: re.sub("[^a-z]", "", word.lower()) for code, word in legend.items()}
    if words and set(words.values()) <= _BAD | _GOOD | _EDITED:
        bad = [code for code, word in words.items() if word in _BAD]
        if len(words) > 3 and all(code & (code - 1) == 0 for code in words):  # bits, which add up
            codes = np.nan_to_num(values).astype(np.int64)
            return (codes & sum(bad) == 0) & ~np.isin(codes, bad)
        return np.isin(values, list(words.keys() - bad))
    if name in ("isvalid", "valid", "chc"):
        return values > 0
    if name.startswith(("vectortype", "typevector")):
        return (values == 1) | (values == 3)  # PIVlab: 0 masked, 2 rejected, 3 the second correlation peak
    if (format, name) in (("OpenPIV", "flags"), ("OpenPIV", "mask"), ("Dantec", "status")):
        return values == 0
    return None
