"""Shows what a call would run."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from lanewise.api.dispatch import Recorder
from lanewise.driver.listing import Listing, source
from lanewise.fusion.jitted import Jitted
from lanewise.runtime.torch_tensors import breaks_graph


@breaks_graph
def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Listing:
    """The plan, IR and assembly that a call uses, and what was fused into each kernel.

    The result is text, and also has the parts as `.plan`, `.ir` and `.assembly`.
    """
    if isinstance(jitted := getattr(function, "__func__", function), Jitted):
        own = [function.__self__] if isinstance(function, MethodType) else []
        programs = jitted.programs(*own, *arguments, **keywords)
        recipes = [stage.launch.recipe for program in programs for stage in program.stages]
        plan, target = "\n".join(map(str, programs)), programs[0].target
    elif getattr(function, "__module__", "").startswith("lanewise.api.") and arguments:
        function(recorder := Recorder(arguments[0]), *arguments[1:], **keywords)
        recipes, target = [launch.recipe for launch in recorder.launches], recorder.target
        plan = "\n".join(str(each.plan) for each in recipes)
        plan = plan or "the result is empty, so no kernel runs"
    else:
        raise TypeError(
            f"function is {function!r}, but must be jitted, or be an operator such as "
            "lanewise.sort and be followed by its array"
        )
    kernels = [recipe.trace(target) for recipe in recipes]
    ir, assembly = (
        "\n\n".join(source(each, target, stage) for each in kernels) for stage in ("ir", "assembly")
    )
    return Listing(plan, ir, assembly, target)
