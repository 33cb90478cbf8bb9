"""Correct training, with and without a graph, under `--guard`. With an argument, it also writes past a tensor."""

import ctypes
import sys

import torch

PAGE, ALIGNMENT = 2 << 20, 512

model = torch.nn.Sequential(torch.nn.Linear(63, 126), torch.nn.ReLU(), torch.nn.Linear(126, 2)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
batch = torch.ones(9, 63, device="cuda")


def step() -> None:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


for _ in range(10):
    step()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    step()
for _ in range(10):
    graph.replay()
    (batch * 2).sum()

for tensor in [batch, *model.parameters()]:
    assert -(tensor.data_ptr() + tensor.nbytes) % PAGE < ALIGNMENT, "the tensor does not end at a guard page"

if sys.argv[1:]:
    short = torch.ones(100, device="cuda")  # too short
    # No kernel runs on the doubles, whose memory the host can write.
    ctypes.memset(short.data_ptr() + short.nbytes, 0, 4)
    short.add_(1)
torch.cuda.synchronize()
