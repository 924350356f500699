"""Compiles for GPUs, and launches on them."""
