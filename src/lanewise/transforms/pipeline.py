"""The order of the passes, from a front end's graph to an executable."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Graph
from lanewise.graph.rewriting import rewrite
from lanewise.ir.sizes import Atom
from lanewise.runtime.executable import Executable
from lanewise.runtime.float_mode import default_float_mode
from lanewise.transforms.decompose import decompose
from lanewise.transforms.epilogues import fuse_epilogues
from lanewise.transforms.fold import fold_constants
from lanewise.transforms.fold_into_weights import fold_into_weights
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.log_probabilities import recompute_log_probabilities
from lanewise.transforms.lowering import lower
from lanewise.transforms.match_attention import match_attention
from lanewise.transforms.match_layers import match_layers
from lanewise.transforms.memory import hoist_assumptions
from lanewise.transforms.merge_products import merge_products
from lanewise.transforms.partition import partition
from lanewise.transforms.products import choose_products
from lanewise.transforms.quantized import use_integers
from lanewise.transforms.row_fusion import fuse_rows
from lanewise.transforms.simplify import simplify


def optimise(graph: Graph, target: Target) -> Graph:
    """Leaves only primitives, and the composites that have tuned kernels for the target."""
    graph = use_integers(graph, target)
    graph = recompute_log_probabilities(graph)
    graph = match_layers(graph)
    graph = match_attention(graph)
    graph = decompose(graph, target)
    graph = simplify(graph)
    graph = fold_constants(graph)
    graph = fold_into_weights(graph)
    graph = merge_products(graph, target)
    graph = choose_products(graph, target)
    return rewrite(graph)  # This drops what the passes left unread.


@default_float_mode()
def compile_graph(
    graph: Graph,
    arguments: Sequence[Argument],
    outputs: Sequence[Output],
    target: Target,
    symbols: Iterable[Atom] = (),
) -> Executable:
    """`symbols` are the open sizes that each call will give."""
    schedule = partition(optimise(graph, target), arguments, outputs, target)
    hoist_assumptions(schedule.tasks)
    fuse_epilogues(schedule)
    fuse_rows(schedule, target)
    return lower(schedule, target, tuple(symbols))
