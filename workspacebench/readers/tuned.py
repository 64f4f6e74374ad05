from pathlib import Path

from workspacebench._util.errors import BenchError
from workspacebench.readers.checkpoints import find_checkpoint
from workspacebench.readers.linear import LinearLens
from workspacebench.readers.options import checked
from workspacebench.readers.weights import announce, load_torch, read_config, require_fitted_on, require_shape
from workspacebench.subject.subject import Subject


def translator_key(layer: int, part: str) -> str:
    """The tuned-lens library numbers a translator by the block that its input enters, not the one that it left."""
    return f"{layer + 1}.{part}"


class TunedLens(LinearLens):
    """This lens reads W N(h + A h + b), with A and b trained to predict the subject's next-token distribution.

    Args:
        checkpoint: A file that `workspacebench fit` wrote, or a folder or hub id in the tuned-lens library's layout.
        other_subject: Allow a lens that was fitted on another model of the same shape.
    """

    name = "tuned"

    @checked
    def __init__(self, subject: Subject, *, checkpoint: str | Path | None = None, other_subject: bool = False) -> None:
        found = find_checkpoint("tuned", subject, checkpoint, None)
        stored = load_torch(found.path)
        numbers = [key.removesuffix(".weight") for key in stored if str(key).removesuffix(".weight").isdecimal()]
        translated = sorted(int(number) - 1 for number in numbers if int(number))
        if not translated:
            raise BenchError(
                f"{found.path} is not a tuned lens: it should hold `1.weight`, `1.bias` and so on, "
                f"and holds {list(stored)[:8]}."
            )
        require_shape("tuned", found.path, subject, len(stored[translator_key(translated[0], "weight")]), translated)
        provenance = stored.get("provenance")
        if provenance is None:
            config = read_config(found.beside("config.json"))
            if (lens_type := config.get("lens_type", "linear_tuned_lens")) != "linear_tuned_lens":
                raise BenchError(f"{found.path} is a {lens_type}, and only a linear_tuned_lens can be read.")
            if (depth := config.get("num_hidden_layers", subject.n_layers)) != subject.n_layers:
                raise BenchError(
                    f"{found.path} is a lens for another model: one of {depth} layers, and {subject.name} has "
                    f"{subject.n_layers}."
                )
            provenance = {"model_id": config.get("base_model_name_or_path")}
        if not other_subject:
            require_fitted_on("tuned", found.path, subject, provenance)

        last = subject.n_layers - 1
        matrices, biases = (
            {
                layer: stored[key]
                for layer in translated
                if layer < last and (key := translator_key(layer, part)) in stored
            }
            for part in ("weight", "bias")
        )
        super().__init__(matrices | {last: None}, biases=biases, residual=True, name=self.name)
        self.subject = subject
        self.identity = {"checkpoint_sha256": found.sha256}
        announce("tuned", found.path, self.layers, "layer L is read through translator L+1, and the last through none")
