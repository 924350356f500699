"""Shows what a call would run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.api.dispatch import Recorder
from lanewise.driver.listing import Listing, source
from lanewise.runtime.host import host_target


def explain(function: Callable[..., Any], x: Any, *arguments: Any, **keywords: Any) -> Listing:
    """The plan, IR and assembly that `function(x, ...)` uses. No kernel runs.

    The result is text, and also has the parts as `.plan`, `.ir` and `.assembly`.
    """
    if not getattr(function, "__module__", "").startswith("lanewise.api."):
        raise TypeError(f"function is {function!r}, but must be an operator such as lanewise.sort")
    recorder, target = Recorder(x), host_target()
    function(recorder, *arguments, **keywords)
    recipes = [launch.recipe for launch in recorder.launches]
    plan = "\n".join(str(each.plan) for each in recipes) or "the result is empty, so no kernel runs"
    kernels = [recipe.trace(target) for recipe in recipes]
    ir, assembly = (
        "\n\n".join(source(each, target, stage) for each in kernels) for stage in ("ir", "assembly")
    )
    return Listing(plan, ir, assembly, target)
