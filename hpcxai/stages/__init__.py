"""One short driver for each stage of a study."""
