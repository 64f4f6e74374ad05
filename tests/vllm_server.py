"""A loopback server that speaks vLLM's completions protocol, and really runs the model, through peft."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import peft
import torch

from tests.checkpoints import fresh_model

FIELDS = {"model", "prompt_embeds", "max_tokens", "temperature", "seed", "stop_token_ids", "skip_special_tokens"}
FIELDS |= {"top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty", "logprobs"}


class VllmServer(ThreadingHTTPServer):
    """Started from the command that `workspacebench serve` prints. Its faults are those that vLLM has had."""

    request_queue_size = 64

    def __init__(self, subject, command):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.source, self.model = command[command.index("serve") + 1], fresh_model(subject)
        self.adapter = "--lora-modules" in command and json.loads(command[command.index("--lora-modules") + 1])
        if self.adapter and subject.is_multimodal:
            # Like vLLM, the vision-language class ignores tensors that have the causal class's names.
            self.model = peft.PeftModel.from_pretrained(
                self.model,
                self.adapter["path"],
                key_mapping={"^model.language_model.": "model.", "^model.layers": "lost"},
            )
        elif self.adapter:
            self.model = peft.PeftModel.from_pretrained(self.model, self.adapter["path"])
        self.subject, self.url = subject, f"http://127.0.0.1:{self.server_port}"
        self.lock, self.bodies, self.statuses = threading.Lock(), [], []
        self.ignores_adapter = self.caches_by_length = False
        self.prefixes, self.together = {}, None
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    @torch.no_grad()
    def complete(self, body):
        assert body.keys() <= FIELDS and body["temperature"] == 0
        embeddings = torch.load(io.BytesIO(base64.b64decode(body["prompt_embeds"])), weights_only=True)
        if self.caches_by_length:
            embeddings = self.prefixes.setdefault(len(embeddings), embeddings)
        if self.adapter:
            adapted = body["model"] == self.adapter["name"] and not self.ignores_adapter
            self.model.base_model.enable_adapter_layers() if adapted else self.model.base_model.disable_adapter_layers()
        ids, top = [], []
        for _ in range(body["max_tokens"]):
            best, tokens = self.model(inputs_embeds=embeddings[None]).logits[0, -1].log_softmax(0).topk(5)
            top.append(dict(zip(map(self.subject.tokenizer.decode, tokens.tolist()), best.tolist(), strict=True)))
            if int(tokens[0]) in body["stop_token_ids"]:
                break
            ids.append(int(tokens[0]))
            embeddings = torch.cat([embeddings, self.model.get_input_embeddings()(tokens[:1])])
        return {"choices": [{"text": self.subject.tokenizer.decode(ids), "logprobs": {"top_logprobs": top}}]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        source, adapter = self.server.source, self.server.adapter
        self._reply(200, {"data": [{"id": source}, *([{"id": adapter["name"], "parent": source}] if adapter else [])]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.together and "logprobs" not in body:
            self.server.together.wait(timeout=20)
        with self.server.lock:
            self.server.bodies.append(body)
            status = self.server.statuses.pop(0) if self.server.statuses else 200
            self._reply(status, self.server.complete(body) if status == 200 else {"error": {"message": "scripted"}})

    def _reply(self, status, document):
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
