"""Strong and weak scaling over ranks, and a projection to the paper's size."""
