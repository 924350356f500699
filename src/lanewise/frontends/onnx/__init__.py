"""Reads ONNX files, and translates their operators to the graph's."""
