"""Criteria, labelling, percolation and the statistics of structures."""
