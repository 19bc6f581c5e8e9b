"""`finetune`: the Python name of both fine-tuning recipes."""

import inspect
from typing import Any, Literal, ParamSpec, Protocol, cast, overload

from mvseg_cli.stages.api import Command, with_workspace
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import WorkspaceLike
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.recipes.dms46 import finetune_dms46
from mvseg_cli.training.recipes.semantic import finetune_semantic

Semantic = ParamSpec("Semantic")
Dms46 = ParamSpec("Dms46")


class _Finetune(Protocol[Semantic, Dms46]):
    @overload
    def __call__(
        self, workspace: WorkspaceLike, recipe: Literal["semantic"], *args: Semantic.args, **kwargs: Semantic.kwargs
    ) -> Run: ...

    @overload
    def __call__(
        self, workspace: WorkspaceLike, recipe: Literal["dms46"], *args: Dms46.args, **kwargs: Dms46.kwargs
    ) -> Run: ...


def _either(semantic: Command[Semantic, Any, Run], dms46: Command[Dms46, Any, Run]) -> _Finetune[Semantic, Dms46]:
    recipes: dict[str, Any] = {"semantic": semantic, "dms46": dms46}

    def finetune(workspace: WorkspaceLike, recipe: str, *args: Any, **kwargs: Any) -> Run:
        """Fine-tune `semantic` or `dms46`. Each has its own defaults, which None stands for."""
        if recipe not in recipes:
            raise MvsegError(f"Unknown recipe {recipe!r}. Use {' or '.join(recipes)}.")
        return recipes[recipe](workspace, *args, **kwargs)

    parameters = {
        name: parameter.replace(default=None)
        for function in recipes.values()
        for name, parameter in list(inspect.signature(function).parameters.items())[1:]
    }
    recipe = inspect.Parameter(
        "recipe", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Literal["semantic", "dms46"]
    )
    vars(finetune)["__signature__"] = with_workspace([recipe, *parameters.values()], Run)
    # So that it can be pickled by its public name.
    finetune.__qualname__ = finetune.__name__
    return cast(_Finetune[Semantic, Dms46], finetune)


finetune = _either(finetune_semantic, finetune_dms46)
