"""An HTTP service for sentence embeddings, with all-MiniLM-L6-v2.

    pip install '.[pytorch]' transformers
    python service.py [--port 8000] [--workers 2] [--onnx]
    curl localhost:8000 -d '["The train is late.", "I like plums."]'

The model is compiled once, for every batch size and length. The workers are forked afterwards, so
they share its weights, and the threads of each call it at the same time.
"""

import argparse
import json
import multiprocessing
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer

import trijet

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TEXTS = 64

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--workers", type=int, default=2)
parser.add_argument("--onnx", action="store_true", help="use the hub's ONNX file, not the module")
options = parser.parse_args()

tokenizer, tokenizing = AutoTokenizer.from_pretrained(NAME), threading.Lock()
if options.onnx:
    model = trijet.compile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), threads=1)
else:
    example = tokenizer(["An example.", "And another one."], padding=True, return_tensors="pt")
    shapes = dict.fromkeys(example, ("batch", "length"))
    model = trijet.compile(
        AutoModel.from_pretrained(NAME), example=example, shapes=shapes, threads=1
    )


def embed(texts: list[str]) -> np.ndarray:
    with tokenizing:
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="np")
    vectors = (model.run(tokens)[0] * tokens["attention_mask"][..., None]).sum(1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            texts = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except ValueError:
            texts = None
        is_list = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
        if not is_list or not 0 < len(texts) <= MOST_TEXTS:
            self.send_error(400, f"Send a JSON list of 1 to {MOST_TEXTS} strings")
            return
        answer = json.dumps(embed(texts).tolist()).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer)


server = ThreadingHTTPServer(("127.0.0.1", options.port), Handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # an orderly exit ends the workers too
for _ in range(options.workers - 1):
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
print(f"listening on port {server.server_port}", flush=True)
server.serve_forever()
