"""A benchmark of a server, which test_pull_requests.py edits too."""

import torch
from torch import nn

REQUESTS, TOKENS = 12, 8

embed = nn.Embedding(100, 256).cuda()
model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 100)).cuda()


def next_token(token: torch.Tensor) -> torch.Tensor:
    return model(embed(token)).argmax(-1)


def serve() -> None:
    torch.set_grad_enabled(False)
    first = torch.zeros(1, dtype=torch.long, device="cuda")
    for _request in range(REQUESTS):
        tokens = [first.clone()]
        for _ in range(TOKENS):
            tokens.append(next_token(tokens[-1]))
        print(torch.cat(tokens).tolist())


serve()
