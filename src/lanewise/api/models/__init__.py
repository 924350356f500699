"""Compiled models: calling, streaming and profiling them."""
