"""Saved models: one file of machine code and packed weights. docs/formats.md has the format."""
