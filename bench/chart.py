"""Draws the README's chart from the first table of models in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
# Each group's first model, its name and its colour.
GROUPS = {
    "jet_tagger": ("Small models", "#2a78d6"),
    "resnet18": ("Vision", "#1baf7a"),
    "minilm_s16": ("Transformers", "#e08a00"),
}


def ratios() -> dict[str, float]:
    table = re.search(r"^\| Model \|.*?\n\n", (DOCS / "benchmarks.md").read_text(), re.M | re.S)
    head, _, *rows = (line.strip("| ").split(" | ") for line in table[0].strip().splitlines())
    return {row[0]: float(row[head.index("Ratio")]) for row in rows}


def main() -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "trijet", "font.size": 9}
    figure, axes = plt.subplots(figsize=(8, 3.8), layout="constrained")
    for model, ratio in ratios().items():
        label = None
        if model in GROUPS:
            label, colour = GROUPS[model]
        bar = axes.barh(model, ratio - 1, left=1, color=colour, label=label)
        axes.bar_label(bar, [f"{ratio:.1f}×"], padding=3)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 4, 8, 16], ["1×", "2×", "4×", "8×", "16×"])
    axes.set_xlabel("Speed of trijet over the faster of onnxruntime and OpenVINO")
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
