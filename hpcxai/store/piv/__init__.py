"""Read PIV exports, and turn them into clean, dimensionless frames."""
