import subprocess
import sys
from pathlib import Path

import pytest

import workspacebench
from tests.test_capture import hooked
from workspacebench._util.errors import BenchError
from workspacebench.readers.reading import read_job
from workspacebench.solvers.sources import reader_summaries

EXAMPLE = Path(__file__).parents[1] / "examples" / "nearest_embedding"
CLASS = """
from workspacebench import TextReadout

class Mine:
    def __init__(self, subject):
        self.layers = [1]

    def read(self, vectors, layers):
        return [TextReadout(["{word}"]) for _ in layers]
"""


def test_the_example_works_as_an_installed_package_and_as_a_file(qwen, tmp_path, monkeypatch):
    install = ["install", "--no-index", "--no-build-isolation", "--target", str(tmp_path / "site"), str(EXAMPLE)]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "nearest-embedding" in reader_summaries()

    vector = hooked(qwen.model, qwen.blocks, qwen.vocabulary.encode("It is"))[2, -1]
    best = int((qwen.model.get_input_embeddings().weight @ vector).argmax())
    for name in ("nearest-embedding", f"{EXAMPLE}/nearest_embedding.py@nearest_embedding"):
        (cell,) = workspacebench.read("It is", name, subject=qwen.name, layers=[2], top=1)
        assert cell.readout.tokens == (qwen.tokenizer.decode([best]),)


def test_an_edited_file_is_another_run(run, tmp_path):
    logs = []
    for word in ("one", "two"):
        (tmp_path / "mine.py").write_text(CLASS.format(word=word))
        logs.append(run("typo", "mine.py@Mine", gate=False, limit=1))
        assert f"`{word}`" in logs[-1].samples[0].output.completion
    assert logs[0].eval.task_version != logs[1].eval.task_version
    assert logs[0].eval.metadata["workspacebench"]["label"] == "Mine"


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (CLASS, "mine.py", "mine.py@NAME"),
        (CLASS, "other.py@Mine", "does not exist"),
        (CLASS, "mine.py@Mien", "Choose from: Mine"),
        ("import absent_module", "mine.py@Mine", "cannot be imported: ModuleNotFoundError"),
        ("def f(subject): raise KeyError('k')", "mine.py@f", "cannot be built: KeyError"),
        ("def f(subject): return 3", "mine.py@f", "should be a function of"),
    ],
)
def test_a_faulty_plug_in_is_named(qwen, tmp_path, source, name, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(BenchError, match=message):
        workspacebench.read("It is", name, subject=qwen.name)


def test_a_file_imports_its_neighbours_whose_edits_make_a_new_run_and_its_errors_have_a_line(qwen, tmp_path):
    (tmp_path / "neighbour.py").write_text("ZERO = 0")
    (tmp_path / "lens.py").write_text("from neighbour import ZERO\n\ndef mine(vectors, layers):\n    return 1 / ZERO")
    name = f"{tmp_path / 'lens.py'}@mine"
    before = read_job(qwen, name, {}).identity
    (tmp_path / "neighbour.py").write_text("ZERO = 0.0")
    assert read_job(qwen, name, {}).identity != before
    with pytest.raises(BenchError, match=r"ZeroDivisionError: .*lens\.py, line 4"):
        workspacebench.read("a", name, subject=qwen.name)


def test_a_reader_may_itself_call_read(qwen):
    @workspacebench.register_reader("nested")
    def nested(vectors, layers):
        (cell,) = workspacebench.read("Inner", "logit", subject=qwen.name, layers=[1])
        return [cell.readout] * len(layers)

    (outer,) = workspacebench.read("Outer", "nested", subject=qwen.name, layers=[2])
    assert outer.readout == workspacebench.read("Inner", "logit", subject=qwen.name, layers=[1])[0].readout


def test_a_program_may_import_nnsight_first(tiny):
    program = (
        "import nnsight, workspacebench, inspect_ai, anyio.streams.file, anyio.streams.tls\n"
        f"(log,) = inspect_ai.eval('workspacebench/typo', model='lens/{tiny('llama')}:logit', limit=1, "
        "task_args={'gate': False})\n"
        "print(log.status, hasattr(object(), 'save'))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.stdout.split()[-2:] == ["success", "True"], done.stderr
