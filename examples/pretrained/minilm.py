"""Sentence similarity with all-MiniLM-L6-v2. Its ONNX file is compiled as it is, once, for every
batch size and length.

    pip install . huggingface_hub tokenizers onnxruntime
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import trijet

NAME = "Xenova/all-MiniLM-L6-v2"
path = hf_hub_download(NAME, "onnx/model.onnx")
model = trijet.compile(path)
tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
tokenizer.enable_padding()

sentences = ["The train is late.", "Our rail service is running behind time.", "I like plums."]
tokens = tokenizer.encode_batch(sentences)
feeds = {
    "input_ids": np.array([t.ids for t in tokens]),
    "attention_mask": np.array([t.attention_mask for t in tokens]),
    "token_type_ids": np.array([t.type_ids for t in tokens]),
}
(states,) = model.run(feeds)

vectors = (states * feeds["attention_mask"][..., None]).sum(1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
for sentence, similarity in zip(sentences, vectors @ vectors[0], strict=True):
    print(f"{similarity:5.2f}  {sentence}")

(reference,) = onnxruntime.InferenceSession(path).run(None, feeds)
error = np.linalg.norm(states - reference) / np.linalg.norm(reference)
print(f"relative error against onnxruntime: {error:.0e}")
