"""Time a converted model's forward pass in eval mode, beside the plain model's.

The model has DistilBERT's layers, with random weights. Read noise takes a draw for each device in
each pass, however small the batch is, so the ratio falls as the batch grows.
"""

import argparse
from functools import partial

import harness
import torch
from torch import nn
from torch.nn import functional

from ranvier import analog

HEADS, LENGTH, DAY = 12, 32, 86_400
HARDWARE = {
    "PCM": {"weights": analog.PhaseChangeMemory(DAY), "scale": "column"},
    "PCM, no read noise": {"weights": analog.PhaseChangeMemory(DAY, read_noise=0)},
    "64 levels": {"precision": 64},
    "64 levels, with leakage": {"precision": 64, "leakage": 0.5},
}


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x):
        heads = [layer(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in self.projections]
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.out(mixed))
        return self.norms[1](x + self.mlp(x))


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=1, help="DistilBERT has 6, all alike")
    parser.add_argument("--batches", nargs="+", type=int, default=[4, 8, 32])
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    width, batches, rounds = (48, [2], 1) if options.smoke else (768, options.batches, 5)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    plain = nn.Sequential(*(Block(width) for _ in range(options.blocks))).eval()
    models = {name: analog.convert(plain, seed=0, **chip) for name, chip in HARDWARE.items()}
    for batch in batches:
        x = torch.randn(batch, LENGTH, width)
        passes = {name: (partial(m, x), 1) for name, m in {"plain": plain, **models}.items()}
        title = f"{batch} sentences of {LENGTH} tokens, width {width}: one pass in eval mode"
        harness.report(title, harness.race(passes, rounds), "plain")


if __name__ == "__main__":
    main()
