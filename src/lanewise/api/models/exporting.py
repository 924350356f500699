"""A model as a module, which can be shipped without Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api.models.inputs import converted, in_order
from lanewise.codegen.targets import Target
from lanewise.driver.executables.interface import CParameter, Export, Limit
from lanewise.driver.executables.modules import module_for
from lanewise.driver.module import Module
from lanewise.driver.source_module import SourceModule
from lanewise.driver.targets import cpu_target
from lanewise.frontends.models.planning import ENTROPY_TYPE, ModelPlan, TooGeneralError
from lanewise.frontends.models.size_limits import MOST_VALUE_ELEMENTS, TOO_LARGE
from lanewise.graph.rewriting import size_nodes
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import Shape
from lanewise.runtime.executable import located

if TYPE_CHECKING:
    from lanewise.api.models.model import Model


def build(
    model: Model, examples: Sequence[Any], named: Mapping[str, Any], target: str, name: str
) -> Module | SourceModule:
    if not isinstance(name, str):
        raise ArgumentTypeError(f"name is {name!r}, but must be a string")
    model = model.accepting(named)
    machine = cpu_target(str(target))
    plan = _plan(model, _shapes(model, examples, named, name), machine, name)
    arguments = [
        CParameter(port.name, shape, np.dtype(port.dtype))
        for port, shape in zip(model.inputs, plan.shapes, strict=True)
    ]
    if model.source.draws_random_numbers:
        arguments.append(CParameter("entropy", *ENTROPY_TYPE))
    limits = [
        Limit(size, MOST_VALUE_ELEMENTS, located(TOO_LARGE, [label]))
        for size, label in plan.limits.given
    ]
    results = [port.name for port in model.outputs]
    nodes = size_nodes(plan.graph)
    export = Export(name, plan.executable, arguments, results, limits, nodes, TOO_LARGE)
    return module_for(export, str(target))


def _shapes(
    model: Model, examples: Sequence[Any], named: Mapping[str, Any], name: str
) -> Sequence[Shape]:
    if examples or named:
        given = zip(in_order(model.inputs, examples, named), model.inputs, strict=True)
        return [converted(array, port, model.device).shape for array, port in given]
    if model.plans.open_plan is not None:
        return model.plans.open_plan.shapes
    shapes: list[Any] = [port.shape for port in model.inputs]
    if all(shape is not None and set(map(type, shape)) <= {int} for shape in shapes):
        return shapes
    raise ArgumentError(
        f"cannot export {name!r} with open sizes, since its graph depends on its inputs: "
        "pass an example of each input, or give lw.compile their shapes"
    )


def _plan(model: Model, shapes: Sequence[Shape], target: Target, name: str) -> ModelPlan:
    known = model.plans.open_plan
    if known is not None and known.target == target and list(known.shapes) == list(shapes):
        return known
    try:
        return ModelPlan(model.source, shapes, {}, target)
    except TooGeneralError as error:
        names = ", ".join(repr(model.inputs[number].name) for number in sorted(error.inputs))
        reason = (
            f"the elements of the input {names}. Make that a constant in the model's file"
            if names
            else "the values of its open sizes. Pass an example of each input to fix them"
        )
        raise ArgumentError(f"cannot export {name!r}: its graph depends on {reason}") from None
