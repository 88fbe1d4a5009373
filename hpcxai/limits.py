"""Every limit on what users bring. docs/limits.md states them, and a test keeps the two alike.

They lie well above real data, and are there so that a damaged header or a slip of the finger is refused before it
takes the machine's memory or an allocation's time.
"""

import os

# Files, in bytes.
LARGEST_SETTINGS_FILE = 2**20
LARGEST_PUBLISHED_FILE = 2**24
LARGEST_RECORD = 2**28
LARGEST_TEXT_FRAME = 2**32
LONGEST_HEADER = 100_000
DEEPEST_NESTING = 32
"""Of the tables and lists in a file of settings, and of the groups, structs and cells in a data file."""

# Grids.
DNS_POINTS = {"nx": (4, 8192), "ny": (12, 2049), "nz": (4, 8192)}
MOST_WALL_POINTS = 8193
"""Quadrature and derivatives between the walls use square matrices."""
MOST_PERIODIC_POINTS = 2**20
MOST_VECTORS = 20_000_000
"""In one measured frame."""
MOST_CELLS = 2**31 - 1
"""In one labelled field, whose cells are counted in 32 bits."""

# Series.
MOST_SNAPSHOTS = 10**6
LONGEST_SERIES = 10**12
"""In intervals, gaps included. Much further on, float64 cannot tell one interval from the next."""
MOST_TRANSIENT_INTERVALS = 10**7
LARGEST_VALUE = 1e12
"""Of an imported field, whose derivatives are squared in float32; and of a length, speed or time in the settings."""
IMPORTED_RE_TAU = (5, 100_000)

# Samples.
MOST_SAMPLES = 2**24
"""Gradients, coalitions or repeats, for one snapshot."""
MOST_PLAYERS = 10_000
MOST_THRESHOLDS = 30_000
MOST_COUNT = 10**6
"""Any other count in a study or a cluster file."""


def host_memory() -> int:
    """In bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
