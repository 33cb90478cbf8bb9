"""Loops with one kind of fault each."""

import io

import torch
import torch.nn.functional as F
from torch import nn

from common import STEPS, batch, case, main, mlp, trainer

kept: list[torch.Tensor] = []


@case
def item() -> None:
    step = trainer(mlp())
    total = 0
    for _ in range(STEPS):
        total += step(*batch()).item()  # <- readback-per-run


@case
def hidden() -> None:
    """Nine ways to wait. The last two upload, and read nothing back."""
    step = trainer(mlp())
    log = io.StringIO()
    for _ in range(STEPS // 4):
        x, y = batch()
        loss = step(x, y)
        loss.detach().cpu()  # <- readback-per-run
        step(x, y)
        print(loss, file=log)  # <- readback-per-run
        step(x, y)
        if torch.isnan(loss):  # <- readback-per-run
            break
        step(x, y)
        y.nonzero()  # <- readback-per-run
        step(x, y)
        x[y > 3]  # <- readback-per-run
        step(x, y)
        y.tolist()  # <- readback-per-run
        step(x, y)
        torch.unique(y)  # <- readback-per-run
        step(x, y)
        torch.tensor([1.0], device="cuda")  # <- sync-per-run
        step(x, y)
        x[[0, 1]]  # <- sync-per-run


@case
def in_backward() -> None:
    """The readback is on autograd's thread."""
    model = mlp()
    step = trainer(model)
    model[0].weight.register_hook(lambda gradient: print(gradient.norm().item(), end=" "))  # <- readback-per-run
    for _ in range(STEPS):
        step(*batch())


@case
def in_backward_native() -> None:
    """The backward formula of a product reads back, in C++."""
    weights = torch.randn(64, device="cuda", requires_grad=True)
    for _ in range(STEPS):
        (weights * 2).prod().backward()  # <- readback-per-run


@case
def every_other() -> None:
    step = trainer(mlp())
    for i in range(STEPS):
        loss = step(*batch())
        if i % 2:
            loss.item()  # <- readback-per-run


@case
def eval_item() -> None:
    """The fault comes after training, in a shorter loop."""
    model = mlp()
    step = trainer(model)
    for _ in range(STEPS):
        step(*batch())
    with torch.no_grad():
        for _ in range(50):
            x, y = batch()
            F.cross_entropy(model(x), y).item()  # <- readback-per-run


@case
def inference() -> None:
    """With two equal layers, no kernel runs just once in a step."""
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2).cuda().eval()
    x = torch.randn(8, 16, 64, device="cuda")
    with torch.inference_mode():
        for _ in range(STEPS):
            model(x).cpu()  # <- readback-per-run


@case
def leak_large() -> None:
    """Keeps 16 MiB in each step."""
    model = mlp()
    for _ in range(STEPS):
        kept.append(model[:3](batch(16384)[0]).detach())  # <- leak


if __name__ == "__main__":
    main()
