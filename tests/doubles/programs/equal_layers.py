"""Scores batches with a stack of equal layers. The layers are parts of a step, however many they are."""

# case twelve: --layers 12
# case sixteen: --layers 16

import argparse

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--layers", type=int, required=True)
options = parser.parse_args()

BATCHES, WORDS, WIDTH = 40, 120, 32


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attend = nn.Linear(WIDTH, 3 * WIDTH)
        self.think = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        query, key, value = self.attend(self.first_norm(hidden)).chunk(3, -1)
        hidden = hidden + (query @ key.mT / WIDTH**0.5).softmax(-1) @ value
        return hidden + self.think(self.second_norm(hidden))


blocks = [Block() for _ in range(options.layers)]
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)).cuda().eval()

total = 0.0
with torch.inference_mode():
    for text in torch.randint(WORDS, (BATCHES, 4, 17), device="cuda"):
        loss = F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        total += loss.item()  # <- readback-per-run
print(f"mean loss {total / BATCHES:.3f}")
