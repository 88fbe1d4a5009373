"""Derivatives, statistics, pressure, the TKE budget and named quantities."""
