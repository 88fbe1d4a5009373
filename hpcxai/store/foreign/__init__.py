"""Other programs' files, for planes and volumes alike: finding a series, and reading named arrays."""
