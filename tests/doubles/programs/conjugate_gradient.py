"""Solves Poisson's equation on a square by conjugate gradients."""

# case check_each: --check-every 1
# case check_tenth: --check-every 10

import argparse

import torch
import torch.nn.functional as F

parser = argparse.ArgumentParser()
parser.add_argument("--check-every", type=int, required=True, metavar="ITERATIONS")
options = parser.parse_args()

SIDE, MOST_ITERATIONS, TOLERANCE = 128, 200, 1e-6


def laplacian(field: torch.Tensor) -> torch.Tensor:
    padded = F.pad(field, (1, 1, 1, 1))
    return 4 * field - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]


def solve(source: torch.Tensor) -> torch.Tensor:
    solution, residual, direction = torch.zeros_like(source), source.clone(), source.clone()
    error = residual.square().sum()
    for iteration in range(1, MOST_ITERATIONS + 1):
        image = laplacian(direction)
        length = error / (direction * image).sum()
        solution += length * direction
        residual -= length * image
        error, previous = residual.square().sum(), error
        if iteration % options.check_every == 0 and error.sqrt() < TOLERANCE:  # <- readback-per-run in check_each
            break
        direction = residual + error / previous * direction
    return solution


print(solve(torch.rand(SIDE, SIDE, device="cuda")).max().item())
