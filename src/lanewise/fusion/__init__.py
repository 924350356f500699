"""Traces functions of arrays, and fuses them into the operators."""
