"""timm's ResNet-18, through both of PyTorch's exporters, into a folder for C programs.

pip install . timm onnx onnxscript onnxruntime
"""

import numpy as np
import onnxruntime
import timm
import torch

import trijet

network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
image = torch.randn(1, 3, 224, 224)

for dynamo in (False, True):
    torch.onnx.export(
        network, (image,), "resnet18.onnx", input_names=["x"], dynamo=dynamo, verbose=False
    )
    model = trijet.compile("resnet18.onnx")
    scores = model(image)
    (reference,) = onnxruntime.InferenceSession("resnet18.onnx").run(None, {"x": image.numpy()})
    error = np.linalg.norm(scores - reference) / np.linalg.norm(reference)
    print(f"{dynamo=}: class {scores.argmax()}, relative error against onnxruntime: {error:.0e}")

model.save("out")  # as `trijet compile resnet18.onnx -o out` does
