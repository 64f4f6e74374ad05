"""The `lens` model provider: `lens/<subject>:<reader>` names what is under test."""

from pathlib import Path
from typing import Annotated, Any

from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI, ModelOutput, get_model, modelapi
from inspect_ai.tool import ToolChoice, ToolInfo
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from workspacebench._util.errors import BenchError, explain
from workspacebench._util.inspect_internals import command_line_model_args, plain_errors
from workspacebench.datasets.readout_files import exported_subject
from workspacebench.subject.spec import DEFAULT_SUBJECT, SubjectSpec

_NO_MODEL = "none/none"
_NO_READER = (
    "No reader was given, and there is no default. Add -M reader=logit (`workspacebench list` shows the others). "
    'From Python, pass the task by name: eval("workspacebench/multihop", model="lens/<subject>:<reader>").'
)


class Lens(BaseModel):
    """A reader on a subject. `options` are the reader's own."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    subject: SubjectSpec
    reader: str
    shuffle: bool = False
    label: Annotated[str, StringConstraints(pattern=r"^\w[\w .+=@-]{0,99}$")] | None = None
    options: dict[str, Any] = {}

    @property
    def run_label(self) -> str:
        return self.label or self.reader.rpartition("@")[2] + ("+shuffled" if self.shuffle else "")


class LensAPI(ModelAPI):
    """Loads nothing, because `inspect score` rebuilds it too. The task's solvers do the reading."""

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
            if in_name and str(model_args.get(name, in_name)) != in_name:
                raise BenchError(
                    f"The model's name gives the {name} {in_name}, and -M gives {model_args[name]}. Drop one."
                )
        model_args.pop("subject", None)
        if not (reader := model_args.pop("reader", reader)):
            raise BenchError(_NO_READER)
        spec = SubjectSpec.take_from(subject, model_args)
        run = {name: model_args.pop(name) for name in ("shuffle", "label") if name in model_args}
        try:
            self.lens = Lens(subject=spec, reader=reader, options=model_args, **run)
        except ValidationError as error:
            raise BenchError(f"Bad model argument {explain(error)}.") from error
        super().__init__(f"{subject}:{reader}", base_url, api_key, [], config or GenerateConfig())

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        raise BenchError(f"lens/{self.model_name} reads activations in workspacebench tasks. It cannot chat or judge.")


@modelapi(name="lens")
def lens() -> type[ModelAPI]:
    return LensAPI


def model_under_test() -> tuple[Model, Lens]:
    """The run's model. Without `--model`, Inspect discards `-M`, so those values are read from its command line."""
    try:
        model = get_model()
    except ValueError as error:
        raise BenchError(_NO_READER) from error
    if str(model) == _NO_MODEL:
        arguments = command_line_model_args()
        if not arguments.get("reader"):
            raise BenchError(_NO_READER)
        reader, subject = arguments.pop("reader"), arguments.pop("subject", None)
        if reader == "file" and subject is None and "path" in arguments:
            subject = exported_subject(Path(str(arguments["path"])).expanduser())
        model = get_model(f"lens/{subject or DEFAULT_SUBJECT}:{reader}", **arguments)
    if not isinstance(model.api, LensAPI):
        raise BenchError(
            f"The model is {model}, but these tasks test a reader: pass --model lens/<subject>:<reader>, which also "
            "overrides INSPECT_EVAL_MODEL. A judge is chosen with --model-role grader=..."
        )
    return model, model.api.lens
