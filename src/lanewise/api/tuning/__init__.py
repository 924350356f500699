"""`lw.tune`, and the tunings that it gives."""
