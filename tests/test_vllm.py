import shlex
import threading

import pytest
import torch
from click.testing import CliRunner
from tenacity import wait_none

from tests.checkpoints import VECTORS, write_oracle
from tests.helpers import cli
from tests.vllm_server import VllmServer
from workspacebench import read
from workspacebench._util.errors import BenchError
from workspacebench.cli.main import main
from workspacebench.readers.catalog import open_reader
from workspacebench.subject.subject import Subject

LAYERS = [1, 2] * 3


@pytest.fixture(scope="module")
def options(subject_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oracle")
    # With the marker last, a random model's text depends on the vector.
    carrier = {"prompt": "Layer {layer}: {char}", "chat": False}
    checkpoint = write_oracle(
        subject_of("qwen3.5"), folder, run=carrier, rename=(".model.layers", ".model._orig_mod.layers")
    )
    return {"checkpoint": checkpoint, "temperature": 0, "max_tokens": 4}


def serve(subject, options, *more):
    return CliRunner().invoke(
        main, ["serve", "--print", "--subject", subject.name, "-M", f"checkpoint={options['checkpoint']}", *more]
    )


@pytest.fixture
def server(qwen, options, monkeypatch):
    monkeypatch.setattr("workspacebench.readers.vllm.WAIT", wait_none())
    started = VllmServer(qwen, shlex.split(serve(qwen, options).stdout))
    yield started
    started.shutdown()
    started.server_close()


def remote(subject, options, server, vectors=VECTORS, layers=LAYERS):
    return open_reader("oracle", subject, options | {"engine": "vllm", "engine_url": server.url}).read(vectors, layers)


def test_the_server_gives_the_greedy_text_of_transformers_concurrently(qwen, options, server):
    server.together = threading.Barrier(len(LAYERS))
    unloaded = Subject(qwen.name)
    local = open_reader("oracle", qwen, options).read(VECTORS, LAYERS)
    assert remote(unloaded, options, server) == local
    assert len(set(local)) > 2
    assert "model" not in vars(unloaded)
    assert {(body["top_k"], body["top_p"]) for body in server.bodies} == {(64, 0.95)}


def test_one_carrier_with_vectors_a_b_a_gives_a_b_a(qwen, options, server):
    first, other, again = remote(qwen, options, server, torch.stack([VECTORS[0], -VECTORS[0], VECTORS[0]]), [1] * 3)
    assert first == again != other


@pytest.mark.parametrize(
    ("fault", "message"), [("ignores_adapter", "does not change the output"), ("caches_by_length", "prefix cache")]
)
def test_a_server_that_would_give_fluent_nonsense_is_refused(qwen, options, server, fault, message):
    setattr(server, fault, True)
    with pytest.raises(BenchError, match=message):
        remote(qwen, options, server)


def test_a_server_with_another_adapter_is_refused(qwen, options, server, tmp_path):
    with pytest.raises(BenchError, match="and not this checkpoint's adapter"):
        remote(qwen, options | {"checkpoint": write_oracle(qwen, tmp_path / "other", seed=5)}, server)


def test_retries_are_bounded_and_only_for_what_may_pass(qwen, options, server):
    server.statuses = [503, 429]
    assert len(remote(qwen, options, server, VECTORS[:1], [1])) == 1
    for status, attempts in ((503, 6), (400, 1)):
        server.statuses, server.bodies = [status] * 20, []
        with pytest.raises(BenchError, match=f"answered {status}: .*scripted"):
            remote(qwen, options, server)
        assert len(server.bodies) == attempts


def test_a_run_without_a_server_keeps_its_activations(qwen, options, server, monkeypatch):
    """So one GPU can capture first, and serve afterwards."""
    options = options | {"engine": "vllm", "subject": qwen.name, "layers": [1]}
    closed = VllmServer(qwen, shlex.split(serve(qwen, options).stdout))
    closed.shutdown()
    closed.server_close()
    with pytest.raises(BenchError, match="No vLLM server answers"):
        read("The river rose", "oracle", engine_url=closed.url, **options)
    monkeypatch.setattr("workspacebench.subject.capture.capture_batch", None)
    assert len(read("The river rose", "oracle", engine_url=f"{server.url}/v1/", **options)) == 1


def test_serve_binds_loopback_and_passes_other_options_on(qwen, options):
    more = ["--tensor-parallel-size", "2", "--data-parallel-backend=ray"]
    command = shlex.split(serve(qwen, options, *more).stdout)
    assert command[-3:] == more
    targets = command[command.index("--lora-target-modules") + 1 : command.index("--lora-modules")]
    assert ("in_proj_qkv" in targets, "embed_tokens" in targets, len(targets)) == (True, False, 12)
    assert [command[command.index(name) + 1] for name in ("--host", "--max-lora-rank")] == ["127.0.0.1", "8"]
    assert "binds 127.0.0.1 only" in serve(qwen, options, "--host=0.0.0.0").output


@pytest.mark.parametrize("has_adapter", [True, False])
def test_a_users_text_reader_is_served_too(qwen, options, has_adapter, tmp_path):
    adapter = str(options["checkpoint"]) if has_adapter else None
    (tmp_path / "mine.py").write_text(
        "import workspacebench as wb\n"
        "def mine(subject, **engine):\n"
        f"    return wb.TextReader('It: {{vector}}', scale=3, chat=False, adapter={adapter!r}, "
        "temperature=0, max_tokens=4, **engine)"
    )
    server = VllmServer(qwen, shlex.split(cli("serve", "--print", "--subject", qwen.name, "--reader", "mine.py@mine")))
    try:
        served = open_reader("mine.py@mine", qwen, {"engine": "vllm", "engine_url": server.url}).read(VECTORS, LAYERS)
    finally:
        server.shutdown()
        server.server_close()
    assert served == open_reader("mine.py@mine", qwen, {}).read(VECTORS, LAYERS) and len(set(served)) > 1
