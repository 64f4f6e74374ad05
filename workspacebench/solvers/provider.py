"""This module holds the `lens` model provider: `lens/<subject>:<reader>` names what is under test."""

import json
import os
from functools import partial
from typing import Any

from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI, ModelOutput, get_model, modelapi
from inspect_ai.tool import ToolChoice, ToolInfo

from workspacebench._util.assignments import rejoined
from workspacebench._util.errors import BenchError
from workspacebench._util.inspect_internals import command_line_model_args, forget, plain_errors
from workspacebench.core.identity import described
from workspacebench.solvers.lens import Lens
from workspacebench.subject.spec import SubjectSpec

_NO_MODEL = "none/none"
_IN_MEMORY = "in_memory"
_NO_READER = (
    "No reader was given, and there is no default. Add -M reader=logit (`workspacebench list` shows the others). "
    "From Python, use workspacebench.make_task or workspacebench.evaluate."
)


class LensAPI(ModelAPI):
    """This loads nothing, because `inspect score` rebuilds it too. The task's solvers do the reading."""

    @plain_errors()
    def __init__(
        self,
        model_name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        config: GenerateConfig | None = None,
        **model_args: Any,
    ) -> None:
        subject, _, reader = model_name.partition(":")
        for name, in_name in (("subject", subject), ("reader", reader)):
            if in_name and str(rejoined(model_args.get(name, in_name))) != in_name:
                raise BenchError(
                    f"The model's name gives the {name} {in_name}, and -M gives {model_args[name]}. Drop one."
                )
        model_args.pop("subject", None)
        if not (reader := model_args.pop("reader", reader)):
            raise BenchError(_NO_READER)
        self.needs_objects = model_args.pop(_IN_MEMORY, False)
        self.pinned: Lens | None = None
        """This is the lens itself, for a model that was made from one."""
        self.open_lens = partial(Lens.of, str(reader), subject, model_args)
        self.open_lens()
        super().__init__(f"{subject}:{reader}", base_url, api_key, [], config or GenerateConfig())

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        raise BenchError(f"lens/{self.model_name} reads activations in workspacebench tasks. It cannot chat or judge.")


@modelapi(name="lens")
def lens() -> type[ModelAPI]:
    return LensAPI


def _holds_objects(arguments: dict[str, Any]) -> bool:
    """A log stores arguments as JSON, which loses all else but a path."""
    try:
        json.dumps(arguments, default=os.fspath)
    except (TypeError, ValueError):
        return True
    return False


def model_of(lens: Lens) -> Model:
    """Return the model that Inspect knows a lens by. It hands its tasks that very lens."""
    subject, spec = lens.subject, {}
    if isinstance(subject, SubjectSpec):
        spec = subject.model_dump(exclude={"name"}, exclude_defaults=True)
    own = {"shuffle": lens.shuffle, "label": lens.label}
    arguments = described(given := spec | lens.options | {name: value for name, value in own.items() if value})
    if _holds_objects(given) or lens.instance is not None or not isinstance(subject, SubjectSpec):
        arguments[_IN_MEMORY] = True
    model = get_model(f"lens/{subject.name.replace(':', '-')}:{lens.reader}", memoize=False, **arguments)
    assert isinstance(model.api, LensAPI)
    model.api.pinned = lens
    return model


def model_under_test() -> tuple[Model, Lens]:
    """Return the model of the run that is starting, and its lens."""
    try:
        model = get_model()
    except ValueError as error:
        raise BenchError(_NO_READER) from error
    if str(model) == _NO_MODEL:
        arguments = command_line_model_args()
        if not arguments.get("reader"):
            raise BenchError(_NO_READER)
        lens = Lens.of(str(rejoined(arguments.pop("reader"))), arguments.pop("subject", None), arguments)
        return model_of(lens), lens
    if not isinstance(model.api, LensAPI):
        raise BenchError(
            f"The model is {model}, but these tasks test a reader: pass --model lens/<subject>:<reader>, which also "
            "overrides INSPECT_EVAL_MODEL. A judge is chosen with --model-role grader=..."
        )
    if model.api.pinned is None and model.api.needs_objects:
        raise BenchError(
            f"{model} was run from Python objects, which no log holds. Call workspacebench.evaluate again."
        )
    if _holds_objects(model.model_args):
        forget(model)
    # Inspect keeps a model between runs, so a lens kept with it would miss a retrained checkpoint.
    return model, model.api.pinned or model.api.open_lens()
