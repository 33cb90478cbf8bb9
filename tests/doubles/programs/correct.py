"""Training loops as PyTorch's manual and cuvet's help give them. Two of the manual's wait in each step."""

import io

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from common import STEPS, batch, case, main, mlp, trainer


def train(**adam: bool) -> None:
    step = trainer(mlp(), **adam)
    for _ in range(STEPS):
        loss = step(*batch())
    print(loss.item())


@case
def adam() -> None:
    train()


@case
def fused() -> None:
    train(fused=True)


@case
def encoder() -> None:
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = nn.Sequential(nn.Embedding(100, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 100)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS // 4):
        x = torch.randint(100, (8, 16), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(x).flatten(0, 1), x.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    print(loss.item())


@case
def resnet() -> None:
    import torchvision

    torch.backends.cudnn.enabled = False
    model = torchvision.models.resnet18(num_classes=10).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(model(torch.randn(2, 3, 32, 32, device="cuda")), batch(2)[1]).backward()
        optimizer.step()


def train_scaled(**adam: bool) -> None:
    model = mlp()
    optimizer, scaler = torch.optim.Adam(model.parameters(), **adam), torch.amp.GradScaler()
    for _ in range(STEPS):
        x, y = batch()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = F.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)  # <- readback-per-run in amp
        scaler.update()


@case
def amp() -> None:
    train_scaled()


@case
def amp_fused() -> None:
    train_scaled(fused=True)


def rows() -> TensorDataset:
    return TensorDataset(torch.randn(32 * STEPS, 64), torch.randint(10, (32 * STEPS,)))


@case
def loader() -> None:
    step = trainer(mlp())
    for x, y in DataLoader(rows(), 32, num_workers=2, pin_memory=True):
        step(x.cuda(non_blocking=True), y.cuda(non_blocking=True))


@case
def loader_plain() -> None:
    step = trainer(mlp())
    for x, y in DataLoader(rows(), 32):
        step(x.to("cuda"), y.to("cuda"))  # <- sync-per-run


@case
def log50() -> None:
    step = trainer(mlp())
    for i in range(STEPS * 2):
        loss = step(*batch())
        if i % 50 == 49:
            print(loss.item())


@case
def log50_mean() -> None:
    step = trainer(mlp())
    total = torch.zeros((), device="cuda")
    for i in range(STEPS * 2):
        total += step(*batch()).detach()
        if i % 50 == 49:
            print((total / 50).item())
            total.zero_()


@case
def log50_accuracy() -> None:
    model = mlp()
    step = trainer(model)
    for i in range(STEPS * 2):
        x, y = batch()
        step(x, y)
        if i % 50 == 49:
            print((model(x).argmax(1) == y).float().mean().item())


@case
def epochs() -> None:
    """Evaluates on the device, and reads once an epoch."""
    model = mlp()
    step = trainer(model)
    for _ in range(5):
        for _ in range(STEPS // 5):
            step(*batch())
        right = torch.zeros((), dtype=torch.long, device="cuda")
        with torch.no_grad():
            for _ in range(10):
                x, y = batch()
                right += (model(x).argmax(1) == y).sum()
        print(right.item() / 320)


@case
def checkpoints() -> None:
    model = mlp()
    step = trainer(model)
    for i in range(STEPS):
        step(*batch())
        if i % 40 == 39:
            torch.save(model.state_dict(), io.BytesIO())


@case
def lagged() -> None:
    """Copies each loss to pinned memory, and waits for it one step later."""
    step = trainer(mlp())
    before = None
    for _ in range(STEPS):
        host = step(*batch()).detach().to("cpu", non_blocking=True)
        done = torch.cuda.Event()
        done.record()
        if before:
            before[1].synchronize()
            float(before[0])
        before = host, done


@case
def keep_losses() -> None:
    step = trainer(mlp())
    losses = [step(*batch()).detach() for _ in range(STEPS)]
    print(torch.stack(losses).cpu().mean())


@case
def prefetch() -> None:
    step = trainer(mlp())
    side = torch.cuda.Stream()
    host = torch.randn(32, 64).pin_memory()
    y = batch()[1]
    for _ in range(STEPS):
        with torch.cuda.stream(side):
            x = host.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        x.record_stream(torch.cuda.current_stream())
        step(x, y)


@case
def graph() -> None:
    step = trainer(mlp(), capturable=True)
    x, y = batch()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(x, y)
    torch.cuda.current_stream().wait_stream(side)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        loss = step(x, y)
    for _ in range(STEPS):
        x.copy_(batch()[0])
        captured.replay()
    print(loss.item())


@case
def varying() -> None:
    """Batches of changing size, and an emptied cache now and then."""
    step = trainer(mlp())
    for i in range(STEPS):
        step(*batch(1000 + i * 7919 % 9000))
        if i % 50 == 49:
            torch.cuda.empty_cache()


@case
def bench() -> None:
    """Times a model with events, which takes a wait."""
    model, (x, _) = mlp(), batch()
    for _ in range(50):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        model(x)
        end.record()
        torch.cuda.synchronize()
        start.elapsed_time(end)


@case
def compiled() -> None:
    step = trainer(torch.compile(mlp()))
    for _ in range(50):
        step(*batch())


if __name__ == "__main__":
    main()
