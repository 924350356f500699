"""Generates source text: one generator, and a small dialect for each language."""
