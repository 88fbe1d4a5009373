"""Compiled loops: arrays in, arrays out. No MPI, files or settings."""

from hpcxai_kernels.cache_folder import ensure_cache_folder

ensure_cache_folder()
