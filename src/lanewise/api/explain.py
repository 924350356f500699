"""Shows what a call would run."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from lanewise.api.dispatch import Recorder
from lanewise.api.jit import Jitted
from lanewise.api.models.base_model import BaseModel
from lanewise.api.models.inputs import in_order
from lanewise.api.models.model import Model
from lanewise.driver.listing import Listing
from lanewise.frontends.models.source import UnsupportedError
from lanewise.frontends.numpy.calls import Report
from lanewise.runtime.host import host_target
from lanewise.runtime.torch_tensors import breaks_graph


@breaks_graph
def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Listing:
    """The plan, IR and assembly that a call uses, and what was fused into each kernel.

    The result is text, and also has the parts as `.graph`, `.plan`, `.ir` and `.assembly`.
    """
    if isinstance(function, MethodType) and isinstance(function.__func__, Jitted):
        return _jitted_listing(function.__func__.report(function.__self__, *arguments, **keywords))
    if isinstance(function, Jitted):
        return _jitted_listing(function.report(*arguments, **keywords))
    if isinstance(function, Model):
        return _model_listing(function, arguments, keywords)
    if isinstance(function, BaseModel):
        raise UnsupportedError("a saved model has code but no graph: explain the original")
    if not (getattr(function, "__module__", "").startswith("lanewise.api.") and arguments):
        raise TypeError(
            f"function is {function!r}, but must be jitted or a model, or be an operator such as "
            "lanewise.sort and be followed by its array"
        )
    recorder = Recorder(arguments[0])
    function(recorder, *arguments[1:], **keywords)
    recipes, target = [launch.recipe for launch in recorder.launches], recorder.target
    plan = "\n".join(str(recipe.plan) for recipe in recipes)
    kernels = [recipe.trace(target) for recipe in recipes]
    return Listing(plan or "the result is empty, so no kernel runs", kernels, target, "")


def _model_listing(model: Model, arguments: Any, keywords: Any) -> Listing:
    model = model.accepting(keywords)
    binding = model.binding_for(model.prepared(in_order(model.inputs, arguments, keywords)))
    executable, target = binding.plan.executable, binding.plan.executable.target
    recipes = {launch.identity: launch.recipe for _, launch in executable.launches(binding.sizes)}
    kernels = [recipe.trace(target) for recipe in recipes.values()]
    return Listing(executable.describe(binding.sizes), kernels, target, str(binding.plan.optimised))


def _jitted_listing(report: Report) -> Listing:
    recipes = {
        launch.identity: launch.recipe
        for program in report.programs
        for _, launch in program.executable.launches(program.sizes)
    }
    target = report.programs[0].executable.target if report.programs else host_target()
    kernels = [recipe.trace(target) for recipe in recipes.values()]
    graph = "\n\n".join(str(program.graph()) for program in report.programs)
    return Listing(_plan_of(report), kernels, target, graph)


def _plan_of(report: Report) -> str:
    lines = [program.executable.describe(program.sizes) for program in report.programs]
    lines += [f"break: {reason}\n{place}" for reason, place in report.breaks]
    if report.objection:
        lines.append(f"Python runs the function on every call: {report.objection}")
    return "\n".join(lines) or "no kernel runs"
