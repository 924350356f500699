"""Translations to the graph: from NumPy code, and from models' files."""
