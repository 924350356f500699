"""Sorting, top-k, NMS and sampling. They compare elements as integer keys."""
