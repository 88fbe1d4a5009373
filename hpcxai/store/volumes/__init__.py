"""Three-dimensional snapshots and maps from other programs."""
