"""Shows what a call would run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lanewise.api.dispatch import Question
from lanewise.driver.listing import Listing, listing
from lanewise.runtime.host import host_target


def explain(function: Callable[..., Any], x: Any, *arguments: Any, **keywords: Any) -> Listing:
    """The plan, IR and assembly that `function(x, ...)` uses. Nothing runs, and nothing is written.

    The result is text, and also has the parts as `.plan`, `.ir` and `.assembly`.
    """
    if not getattr(function, "__module__", "").startswith("lanewise.api."):
        raise TypeError(
            f"function is {function!r}, but must be an operator such as lanewise.softmax"
        )
    question, target = Question(x), host_target()
    with suppress(Question):
        function(question, *arguments, **keywords)
    if question.launch is None:
        return Listing("the result is empty, so no kernel runs", "", "", target)
    recipe = question.launch.recipe
    return listing(str(recipe.plan), recipe.trace(target), target)
