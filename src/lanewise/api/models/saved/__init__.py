"""Saved models: one file of machine code and packed weights. docs/deployment.md has the format."""
