"""Launchers, ranks, slab transposes and FFT plans."""
