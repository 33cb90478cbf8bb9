"""Trains a two-layer network on the arrays in a .npz file, and prints its weights as JSON."""

import argparse
import json

import numpy as np
from tinygrad import Tensor, TinyJit, nn
from tinygrad.helpers import Context

parser = argparse.ArgumentParser()
parser.add_argument("arrays")
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--rate", type=float, required=True)
parser.add_argument("--jit", action="store_true", help="replay each step as a graph")
parser.add_argument("--item", action="store_true", help="read the loss back in each step")
options = parser.parse_args()

arrays = np.load(options.arrays)
inputs, targets, first, second = (Tensor(arrays[name]).realize() for name in ("inputs", "targets", "first", "second"))
optimizer = nn.optim.SGD([first, second], lr=options.rate)


def step() -> Tensor:
    optimizer.zero_grad()
    loss = ((inputs @ first).relu() @ second - targets).square().mean().backward()
    return loss.realize(*optimizer.schedule_step())


train = TinyJit(step) if options.jit else step
losses = []
with Context(TRAINING=1):
    for _ in range(options.steps):
        loss = train()
        if options.item:
            losses.append(loss.item())
print(json.dumps({"first": first.tolist(), "second": second.tolist(), "losses": losses}))
