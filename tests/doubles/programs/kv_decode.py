"""Greedy decoding with a cache of keys and values."""

# case whole:
# case streamed: --stream

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--stream", action="store_true", help="print each token at once, and stop at the end token")
options = parser.parse_args()

PROMPT, NEW_TOKENS, LAYERS, WORDS, WIDTH, END = 8, 48, 6, 150, 32, 2


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.attend = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.think = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH))
        self.register_buffer("keys", torch.zeros(PROMPT + NEW_TOKENS, WIDTH))
        self.register_buffer("values", torch.zeros(PROMPT + NEW_TOKENS, WIDTH))

    def forward(self, hidden: torch.Tensor, start: int) -> torch.Tensor:
        end = start + len(hidden)
        query, self.keys[start:end], self.values[start:end] = self.attend(self.norm(hidden)).chunk(3, -1)
        scores = query @ self.keys[:end].T / WIDTH**0.5
        if len(hidden) > 1:
            scores = scores + torch.full_like(scores, -torch.inf).triu(start + 1)
        hidden = hidden + scores.softmax(-1) @ self.values[:end]
        return hidden + self.think(hidden)


embed, project = nn.Embedding(WORDS, WIDTH).cuda(), nn.Linear(WIDTH, WORDS).cuda()
layers = nn.ModuleList(Layer() for _ in range(LAYERS)).cuda()


def next_token(tokens: torch.Tensor, start: int) -> torch.Tensor:
    hidden = embed(tokens)
    for layer in layers:
        hidden = layer(hidden, start)
    return project(hidden[-1:]).argmax(-1)


with torch.no_grad():
    answer = [next_token(torch.randint(WORDS, (PROMPT,), device="cuda"), 0)]
    for position in range(PROMPT, PROMPT + NEW_TOKENS):
        answer.append(next_token(answer[-1], position))
        if options.stream:
            word = answer[-1].item()  # <- readback-per-run in streamed
            if word == END:
                break
            print(word, end=" ", flush=True)
print(torch.cat(answer).tolist())
