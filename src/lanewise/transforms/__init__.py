"""From a graph to an executable: passes over the graph, then its partition into kernels."""
