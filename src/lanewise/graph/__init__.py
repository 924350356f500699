"""The graph of a whole computation: typed nodes, with sizes that may be open."""
