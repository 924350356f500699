"""Measures candidates and searches among them, for `lw.tune` and for automatic schedules."""
