"""Sorting, top-k, NMS and sampling. All turn their elements into integer keys, and sort words."""
