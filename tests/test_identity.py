"""A result is reused exactly when nothing that made it has changed."""

import functools
import subprocess
import sys
import threading
from pathlib import Path

import inspect_ai
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import workspacebench as wb
from workspacebench.core.identity import Unhashable, content_hash, with_paths
from workspacebench.core.logs import stored_reading

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("ab,'", max_size=3) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.text("ab", max_size=2), inner),
    max_leaves=6,
)
CHECKPOINT_READER = """
from pathlib import Path
from workspacebench import TextReadout

class Mine:
    cached = True

    def __init__(self, subject, checkpoint):
        self.layers, self.checkpoint = [1], checkpoint

    def read(self, vectors, layers):
        file = Path(self.checkpoint)
        return [TextReadout([(file / "words" if file.is_dir() else file).read_text()]) for _ in layers]
"""


def defined(source, name="f"):
    """As a notebook's cell defines it, with no file behind it."""
    scope = {"__name__": "__main__", "torch": torch, "functools": functools, "wb": wb}
    exec(source, scope)
    return scope[name]


def sweep(reader, subject, **more):
    """The log's name, and the text of its first readout."""
    (path,) = wb.evaluate([reader], "typo", subject=subject, items=1, layers=1, gate=False, **more).logs
    readout = stored_reading(inspect_ai.log.read_eval_log(path).samples[0].store).cells[0].readout
    return path.name, getattr(readout, "samples", None) or readout


@given(VALUES, VALUES)
def test_plain_values_hash_alike_only_if_they_are_written_alike(first, second):
    assert content_hash(first) == content_hash(eval(repr(first)))
    assert (content_hash(first) == content_hash(second)) == (repr(first) == repr(second))


@pytest.mark.parametrize(
    "source",
    [
        "def f(): return X",
        "def f(x=X): return x",
        "def f(*, x=X): return x",
        "G = X\ndef f(): return [G for _ in range(2)]",
        "def g(): return X\ndef f(): return g()",
        "@functools.cache\ndef g(): return X\ndef f(): return g()",
        "@torch.no_grad()\ndef f(): return X",
        "def make(x):\n    return lambda: x\nf = make(X)",
        "def g(x): return x\nf = functools.partial(g, X)",
        "def f(): return f.x\nf.x = X",
        "class A:\n    def g(self): return X\nclass f(A): pass",
        "class A:\n    @property\n    def g(self): return X\nf = A()",
        "class A:\n    @staticmethod\n    def g(): return X\nf = A()",
        "class A:\n    __slots__ = ('x',)\nf = A()\nf.x = X",
        "W = torch.zeros(100, 100)\nW[50, 50] = X\ndef f(): return W",
        "f = torch.zeros(3, dtype=torch.bfloat16) + X",
        "f = torch.nn.Linear(2, 2, bias=False)\ntorch.nn.init.constant_(f.weight, X)",
        "import numpy\nf = {'a': {3, 4}, 'b': numpy.full(2000, X)}",
        "f = []\nf += [f, X]",
    ],
)
def test_a_change_anywhere_in_what_code_refers_to_changes_its_hash(source):
    one, again, other = (content_hash(defined(source.replace("X", value))) for value in "112")
    assert one == again != other


def test_a_hash_is_the_same_in_another_process_and_on_another_line():
    program = "import torch\nS = {'a', 'b', 'c'}\ndef f(x): return x in {'p', 'q'} or S or torch.ones(2)"
    ending = "\nfrom workspacebench.core.identity import content_hash\nprint(content_hash(f))"
    printed = subprocess.run([sys.executable, "-c", "\n\n" + program + ending], capture_output=True, text=True).stdout
    assert printed.strip() == content_hash(defined(program))


def test_a_file_counts_by_its_content_wherever_it_is_named():
    hashes = set()
    for content in ("one", "two"):
        Path("weights.pt").write_text(content)
        hashes |= {
            content_hash(defined("def f(): return open('weights.pt')")),
            content_hash(with_paths({"a": "weights.pt"})),
        }
    assert len(hashes) == 4


def test_what_has_no_content_is_unhashable_unless_it_is_listed():
    holder = defined("class f:\n    pass")()
    holder.lock = threading.Lock()
    with pytest.raises(Unhashable, match="lock"):
        content_hash(holder)
    type(holder).unhashed = ("lock",)
    before, holder.weight = content_hash(holder), 1
    assert content_hash(holder) != before


@pytest.mark.parametrize("file", ["lens.txt", "folder/words"])
def test_a_lens_retrained_at_the_same_path_is_run_again_and_an_unchanged_one_is_not(qwen, file):
    Path("mine.py").write_text(CHECKPOINT_READER)
    Path("folder").mkdir()
    found = []
    for words in ("one", "one", "two"):
        Path(file).write_text(words)
        found.append(sweep("mine.py@Mine", qwen.name, model_args={"checkpoint": file.partition("/")[0]}))
    assert found[0] == found[1] and [texts for _, texts in found] == [("one",), ("one",), ("two",)]


def test_an_edited_registered_function_is_run_again(qwen):
    source = "@wb.register_reader('edited')\ndef f(vectors, layers): return [wb.TextReadout(['WORD'])] * len(layers)"
    for word in ("one", "two"):
        defined(source.replace("WORD", word)).cached = True
        assert sweep("edited", qwen.name)[1] == (word,)


@pytest.mark.parametrize(
    "where",
    [
        "from helper_of_lens import WORD\ndef f(vectors, layers):\n",
        "def f(vectors, layers):\n    from helper_of_lens import WORD\n",
    ],
)
def test_an_edited_helper_module_is_imported_and_run_again(qwen, where, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("lens.py").write_text(f"import workspacebench as wb\n{where}    return [wb.TextReadout([WORD])] * len(layers)")
    for word in ("one", "two"):
        Path("helper_of_lens.py").write_text(f"WORD = {word!r}")
        assert sweep("lens.py@f", qwen.name)[1] == (word,)


def test_two_tensors_that_print_alike_are_two_runs(qwen, run):
    defined(
        "@wb.register_reader('summing')\n"
        "def f(vectors, layers, w): return [wb.TextReadout([str(int(w.sum()))])] * len(layers)"
    )
    first, second = torch.zeros(100, 100), torch.zeros(100, 100)
    second[50, 50] = 7
    assert str(first) == str(second)
    for tensor, total in ((first, "0"), (second, "7")):
        assert wb.read("a", "summing", subject=qwen.name, layers=[1], w=tensor)[0].readout.samples == (total,)
        assert sweep("summing", qwen.name, model_args={"w": tensor})[1] == (total,)
        log = run("typo", "summing", M={"w": tensor}, items=1, layers=1, gate=False, log_dir="direct")
        assert stored_reading(log.samples[0].store).cells[0].readout.samples == (total,)


def test_a_model_saved_again_to_its_folder_is_read_afresh(tiny, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    tokenizer, folder = transformers.AutoTokenizer.from_pretrained(tiny("llama")), str(tmp_path / "model")
    tokenizer.save_pretrained(folder)
    found = []
    for _ in range(2):
        model.model.embed_tokens.weight.data.neg_()
        model.save_pretrained(folder)
        found.append(sweep("logit", folder)[1])
        assert found[-1].tokens == sweep("logit", wb.Subject.from_model(model, tokenizer), log_dir="loaded")[1].tokens
    assert found[0].tokens != found[1].tokens


def test_a_lens_that_is_trained_between_two_calls_is_run_again(qwen):
    matrix = torch.nn.Parameter(torch.eye(qwen.width))
    lens = wb.LinearLens({1: matrix})
    before, again = sweep(lens, qwen), sweep(lens, qwen)
    matrix.data.neg_()
    assert before == again and sweep(lens, qwen)[1].tokens != before[1].tokens


def test_a_reader_that_cannot_be_hashed_is_never_reused(qwen, capsys):
    reader = defined(
        "import threading\nL = threading.Lock()\n"
        "def f(vectors, layers):\n    with L: return [wb.TextReadout(['a'])] * len(layers)"
    )
    assert sweep(reader, qwen)[0] != sweep(reader, qwen)[0]
    assert "holds a lock, which cannot be hashed" in capsys.readouterr().err


def test_an_environment_variable_counts_if_the_code_names_it(monkeypatch):
    function = defined("import os\ndef f(): return os.environ['LENS_SCALE']")
    hashes = []
    for name, value in (("LENS_SCALE", "1"), ("UNRELATED", "1"), ("LENS_SCALE", "2")):
        monkeypatch.setenv(name, value)
        hashes.append(content_hash(function))
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_new_chat_template_on_a_loaded_model_is_used_and_counts(tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"))
    subject = wb.Subject.from_model(transformers.AutoModelForCausalLM.from_pretrained(tiny("llama")), tokenizer)

    def state():
        (cell,) = wb.read("Hi", "logit", subject=subject, chat=True, layers=1, positions=-1)
        return cell.position, subject.revision

    position, revision = state()
    tokenizer.chat_template = "Well. " + tokenizer.chat_template
    assert state()[0] > position and state()[1] != revision


def test_a_torch_module_without_read_is_refused_as_no_reader(tiny):
    with pytest.raises(wb.BenchError, match="Linear is not a reader"):
        wb.read("Hi", torch.nn.Linear(2, 2), subject=tiny("llama"))
