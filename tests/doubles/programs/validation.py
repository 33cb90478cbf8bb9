"""Epochs of sound training, each followed by a short validation that counts on the host."""

import torch
import torch.nn.functional as F
from torch import nn

EPOCHS, ROWS = 4, 32

Batches = list[tuple[torch.Tensor, torch.Tensor]]


def batches(count: int) -> Batches:
    features, labels = torch.randn(count, ROWS, 40, device="cuda"), torch.randint(7, (count, ROWS), device="cuda")
    return list(zip(features, labels, strict=True))


def train(model: nn.Module, optimizer: torch.optim.Optimizer, data: Batches) -> float:
    model.train()
    total = torch.zeros((), device="cuda")
    for features, labels in data:
        loss = F.cross_entropy(model(features), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    return float(total) / len(data)


def validate(model: nn.Module, data: Batches) -> float:
    model.eval()
    right = 0
    with torch.no_grad():
        for features, labels in data:
            right += (model(features).argmax(1) == labels).sum().item()  # <- readback-per-run
    return right / (ROWS * len(data))


def main() -> None:
    model = nn.Sequential(nn.Linear(40, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 7)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=1e-4)
    training, held_out = batches(50), batches(10)
    for epoch in range(EPOCHS):
        loss = train(model, optimizer, training)
        print(f"epoch {epoch}: loss {loss:.3f}, accuracy {validate(model, held_out):.1%}")


main()
