"""Beam search with a recurrent decoder, one sentence after another."""

# case fixed_length:
# case stop_early: --stop-early

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--stop-early", action="store_true", help="stop once every beam has ended")
options = parser.parse_args()

SENTENCES, LONGEST, BEAMS, WORDS, WIDTH = 5, 20, 4, 200, 64
START, END = 1, 2

embed, mix, project = nn.Embedding(WORDS, WIDTH), nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, WORDS)
nn.ModuleList([embed, mix, project]).cuda().eval()


def translate(source: torch.Tensor) -> torch.Tensor:
    hidden = embed(source).mean(0).expand(BEAMS, WIDTH)
    beams = torch.full((BEAMS, 1), START, device="cuda")
    scores = torch.full((BEAMS,), -1e9, device="cuda")
    scores[:1].zero_()
    ended = torch.zeros(BEAMS, dtype=torch.bool, device="cuda")
    for _ in range(LONGEST):
        hidden = mix(torch.cat([embed(beams[:, -1]), hidden], 1)).tanh()
        candidates = scores[:, None] + project(hidden).log_softmax(1).masked_fill(ended[:, None], 0)
        scores, best = candidates.flatten().topk(BEAMS)
        parents, words = best // WORDS, best % WORDS
        beams, hidden = torch.cat([beams[parents], words[:, None]], 1), hidden[parents]
        ended = ended[parents] | (words == END)
        if options.stop_early and ended.all():  # <- readback-per-run in stop_early
            break
    return beams[0]


with torch.inference_mode():
    for source in torch.randint(3, WORDS, (SENTENCES, 12), device="cuda"):
        print(translate(source).tolist())
