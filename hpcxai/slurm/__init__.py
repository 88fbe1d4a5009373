"""A study as a chain of dependent jobs, on Slurm or on one machine."""
