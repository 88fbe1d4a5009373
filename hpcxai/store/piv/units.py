"""The spellings of units, and their sizes."""

import re
from functools import lru_cache

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6}
SECONDS = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_SPELLINGS = {
    "[µμ]|micro": "u",
    "milli": "m",
    "centi": "c",
    "nano": "n",
    "met(er|re)s?": "m",
    "sec(ond)?s?": "s",
    "minutes?": "min",
    "hours?": "h",
    "days?": "d",
    "pix(els?)?": "px",
    r" per ": "/",
    r"[ .*_]?s(\^|\*\*)?-1$|_s$": "/s",
    "/dt$": "/frame",
    " since .*| ": "",
}


@lru_cache
def canonical(unit: str | None) -> str | None:
    """The spelling that the settings use, or None for a unit that they do not know."""
    text = (unit or "").strip().lower()
    for pattern, short in _SPELLINGS.items():
        text = re.sub(pattern, short, text)
    length, per, time = text.partition("/")
    known = length in (*METRES, "px") and (not per or time in (*SECONDS, "frame"))
    return text if known or text in SECONDS else None


def in_pixels(unit: str | None) -> bool:
    return (canonical(unit) or "").startswith("px")
