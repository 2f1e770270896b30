"""More models, of families and sizes that the zoo lacks, to see whether its results carry over.

python others.py OUT_DIR [NAME ...]
"""

from __future__ import annotations

import torchvision.models as tv
from torch import nn
from zoo import IMAGE, Entry, HiddenStates, Recurrent, conv_bn_relu, main, mlp


def dilated_1d() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv1d(3, 48, 5, padding=2)]
    for dilation in (1, 2, 4, 8, 16):
        layers += [nn.Conv1d(48, 48, 3, padding=dilation, dilation=dilation), nn.Tanh()]
    return nn.Sequential(*layers, nn.Conv1d(48, 1, 1))


def odd_cnn() -> nn.Module:
    return nn.Sequential(
        conv_bn_relu(5, 19, 5, padding=2),
        conv_bn_relu(19, 37, 3, padding=1),
        nn.AvgPool2d(2),
        conv_bn_relu(37, 53, 3, padding=2, dilation=2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(53, 7, 3, padding=1),
    )


def gru() -> nn.Module:
    return Recurrent(nn.GRU(40, 96, num_layers=2, batch_first=True, bidirectional=True), 10)


def gpt2() -> nn.Module:
    return HiddenStates("gpt2", n_embd=512, n_layer=4, n_head=8, vocab_size=4096)


def distilbert() -> nn.Module:
    return HiddenStates("distilbert", dim=320, hidden_dim=1200, n_heads=8, vocab_size=4096)


def vit() -> nn.Module:
    model = tv.VisionTransformer(224, 16, num_layers=6, num_heads=3, hidden_dim=192, mlp_dim=768)
    nn.init.normal_(model.heads.head.weight, std=0.1)  # it starts as zeros
    return model


def googlenet() -> nn.Module:
    return tv.googlenet(aux_logits=False, init_weights=True)


OTHERS: dict[str, Entry] = {
    "mlp_b37": Entry("other", lambda: mlp(57, 300, 100, 3), (57,), batch=37),
    "gru": Entry("other", gru, (50, 40), batch=3, traced=True),
    "dilated_1d": Entry("other", dilated_1d, (3, 1000)),
    "odd_cnn": Entry("other", odd_cnn, (5, 46, 62), batch=3),
    "squeezenet": Entry("other", tv.squeezenet1_1, IMAGE, traced=True),
    "shufflenet_v2": Entry("other", tv.shufflenet_v2_x1_0, IMAGE),
    "googlenet": Entry("other", googlenet, IMAGE, traced=True),
    "densenet121": Entry("other", tv.densenet121, IMAGE, traced=True),
    "regnet_y_400mf": Entry("other", tv.regnet_y_400mf, IMAGE),
    "resnext50": Entry("other", tv.resnext50_32x4d, IMAGE, traced=True),
    "convnext_tiny": Entry("other", tv.convnext_tiny, IMAGE),
    "vit_tiny": Entry("other", vit, IMAGE),
    "gpt2_s50": Entry("other", gpt2, (50,), vocabulary=4096),
    "distilbert_b3_s41": Entry("other", distilbert, (41,), batch=3, vocabulary=4096),
}

if __name__ == "__main__":
    main(OTHERS)
