"""Translates a LiteRT (TensorFlow Lite) file to the graph."""
