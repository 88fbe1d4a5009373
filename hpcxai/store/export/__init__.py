"""Files for other programs: XDMF, NetCDF and CSV."""
