"""Exact products of 8-bit integers on a CPU, and products with weights of 4 or 8 bits."""
