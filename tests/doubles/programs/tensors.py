"""Tensors that are kept, or used after they were freed, and the correct programs that look most like that."""

import collections
import functools
import os
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

from common import STEPS, batch, case, main, mlp, trainer

kept: list[torch.Tensor] = []


def sum_losses(rows: int) -> None:
    """Each loss keeps its graph, and so its batch and activations."""
    model, total = mlp(), torch.zeros((), device="cuda")
    for _ in range(STEPS):
        x, y = batch(rows)
        total = total + F.cross_entropy(model(x), y)  # <- leak in leak, leak_medium
    print(total.item())


@case
def leak() -> None:
    sum_losses(32)


@case
def leak_medium() -> None:
    sum_losses(2048)


@case
def retained_graph() -> None:
    cell, state = nn.GRUCell(64, 64).cuda(), batch()[0]
    for _ in range(30):
        state = cell(batch()[0], state)  # <- leak in retained_graph
        state.square().mean().backward(retain_graph=True)


@case
def kept_for_a_while() -> None:
    """A sum of losses that each epoch resets, each request's state, and each trial's optimizer, which may be meant."""
    model = mlp()
    for _ in range(3):
        total = torch.zeros((), device="cuda")
        for _ in range(20):
            x, y = batch(256)
            total = total + F.cross_entropy(model(x), y)  # <- leak
        print(total.item())
    for _ in range(10):
        kept.append(torch.ones(64, 96, device="cuda"))  # <- leak
        for _ in range(12):
            (batch()[0] @ kept[-1]).relu()
    trials = []
    for _ in range(10):
        layer = nn.Linear(64, 10).cuda()
        optimizer = torch.optim.Adam(layer.parameters())
        for _ in range(12):
            optimizer.zero_grad()
            layer(batch()[0]).sum().backward()
            optimizer.step()
        trials.append(optimizer)


@case
def kept_by_validation() -> None:
    """Each epoch's evaluation lacks `no_grad`, and its outputs get the addresses of the epoch before."""
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256)).cuda()
    step = trainer(model)
    for _ in range(3):
        for _ in range(10):
            step(*batch())
        losses = [model(torch.randn(256, 64, device="cuda")).square().mean() for _ in range(30)]  # <- leak
        del losses


@case
def chosen() -> None:
    """Each request keeps its candidates, or its states, and then reads only one."""
    layer = nn.Linear(64, 256).cuda().requires_grad_(False)
    for _ in range(3):
        candidates = [layer(batch()[0]) for _ in range(40)]
        candidates[7].cpu()
        del candidates
    for _ in range(3):
        states = [layer(batch()[0]).tanh() for _ in range(40)]
        states[-1].sum().item()
        del states


@case
def kept_in_part() -> None:
    """Slices that keep their tensors and a history that nothing reads, each after its correct twin."""
    layer = nn.Linear(64, 256).cuda().requires_grad_(False)
    copies = [layer(batch(256)[0])[0].clone() for _ in range(40)]
    print(torch.stack(copies).shape)
    slices = [layer(batch(256)[0])[0] for _ in range(40)]  # <- leak
    print(torch.stack(slices).shape)
    columns = [layer(batch(256)[0])[:, 0] for _ in range(40)]  # <- leak
    for row, column in zip(torch.ones(40, 256, device="cuda"), columns, strict=True):
        row.copy_(column)
    used = unused = torch.ones(1, 256, device="cuda")
    for _ in range(40):
        used = torch.cat([used, layer(batch(64)[0])])
    print(used.mean().item())
    for _ in range(80):
        output = layer(batch(256)[0])
        unused = torch.cat([unused, output])  # <- leak
    for _ in range(3):
        unused = torch.ones(1, 256, device="cuda")
        for _ in range(20):
            output = layer(batch(64)[0])
            unused = torch.cat([unused, output])  # <- leak


@functools.lru_cache(maxsize=100)
def mask(rows: int) -> torch.Tensor:
    return torch.ones(rows, 64, device="cuda").tril()


@case
def kept_within_bounds() -> None:
    """A `.grad` for each input and for each layer, and a cache that is filling."""
    model = mlp().requires_grad_(False)
    inputs = [batch(256)[0].requires_grad_() for _ in range(40)]
    for x in inputs:
        model(x).sum().backward()
    layers = [nn.Linear(64, 64).cuda() for _ in range(12)]
    for layer in layers:
        for _ in range(5):
            layer.zero_grad()
            layer(batch()[0]).square().mean().backward()
    for rows in range(100, 140):
        model(mask(rows))


def trajectory(layer: nn.Module) -> list[torch.Tensor]:
    states = [batch(128)[0]]
    for _ in range(30):
        states.append(states[-1] - layer(states[-1]))
    return states


@case
def replaced() -> None:
    """Each entry of a cache gives way to a slightly longer one."""
    entries, row = [torch.ones(256, 256, device="cuda") for _ in range(16)], torch.ones(1, 256, device="cuda")
    for i in range(16):
        entries[i] = torch.cat([entries[i], row])
        entries[i].sum()


@case
def built() -> None:
    """Layers that are made and hardly used, and a sampler whose intermediates last for one image."""
    with torch.device("cuda"):
        layers = [nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64))[:1].requires_grad_(False) for _ in range(24)]
    for _ in range(3):
        trajectory(layers[0])[-1].cpu()


@case
@functools.lru_cache
def kept_losses() -> None:
    """Reading the losses later is no use of the graphs that they keep. A cache around the loop is no bound."""
    model, losses = mlp(), []
    for _ in range(30):
        x, y = batch(128)
        losses.append(F.cross_entropy(model(x), y))  # <- leak
    print(torch.stack(losses).mean().item())


@case
def kept_gradients() -> None:
    """The first is less than the optimizer's state. The second comes with each of a fixed set of batches."""
    model = nn.Sequential(nn.Linear(64, 256), *(nn.Linear(256, 256) for _ in range(6))).cuda()
    optimizer, first = torch.optim.Adam(model.parameters()), model[0].weight
    for _ in range(20):
        optimizer.zero_grad()
        model(batch()[0]).sum().backward()  # <- leak
        optimizer.step()
        kept.append(first.grad)
    for x in [batch(512)[0] for _ in range(20)]:
        optimizer.zero_grad()
        model(x).abs().sum().backward()  # <- leak
        optimizer.step()
        kept.append(first.grad)


class Raw:
    """Has a tensor's address, and does not keep the tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__


def freed_view() -> torch.Tensor:
    owner = torch.ones(1 << 22, device="cuda")
    view = torch.as_tensor(Raw(owner), device="cuda")
    del owner
    return view


@case
def dangling() -> None:
    view = freed_view()
    view.add_(1)  # <- illegal-address


@case
def dangling_plain() -> None:
    view = freed_view()
    view.fill_(2)  # <- illegal-address


@case
def dangling_copy() -> None:
    view = freed_view()
    view.cpu()  # <- illegal-address


def capture(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


@case
def emptied_cache() -> None:
    for _ in range(20):
        first = torch.ones(1 << 22, device="cuda")  # <- alloc-per-run
        first + 1
        del first
        torch.cuda.empty_cache()


@case
def graph_buckets() -> None:
    """One graph for each batch size, as a server captures them. Only the last is replayed."""
    model, graphs = mlp().requires_grad_(False), {}
    for rows in range(10, 0, -1):
        x = batch(rows)[0]
        model(x)
        graphs[rows] = x, capture(functools.partial(model, x))
    x, graph = graphs[1]
    for _ in range(30):
        x.normal_()
        graph.replay()


@case
def graph_freed() -> None:
    """The new batch is bound to the input's name, and not copied into it. Another tensor then takes its place."""
    inputs = [torch.ones(1000, device="cuda")]
    graph = capture(lambda: inputs[0] * 2)
    inputs[0] = torch.ones(1000, device="cuda")
    kept.append(torch.ones(10, device="cuda"))
    for _ in range(5):
        graph.replay()  # <- illegal-address


@case
def bounded() -> None:
    """Three loops that hold ever more tensors for a while: a window, a list that is emptied, and one that is used."""
    model = mlp().requires_grad_(False)
    window: collections.deque[torch.Tensor] = collections.deque(maxlen=STEPS * 3 // 4)
    for _ in range(STEPS):
        window.append(model(batch(256)[0]))
    for i in range(STEPS):
        kept.append(model(batch(256)[0]))
        if i % 60 == 59:
            kept.clear()
    outputs = [model(batch(256)[0]) for _ in range(STEPS)]
    print(torch.cat(outputs).mean().item())


@case
def collected() -> None:
    """Snapshots that a `_foreach` operator sums later, and results and activations that wait in pinned memory."""
    model = mlp()
    step, snapshots = trainer(model), []
    for _ in range(40):
        step(*batch())
        snapshots.append([it.detach().clone() for it in model.parameters()])
    for snapshot in snapshots[1:]:
        torch._foreach_add_(snapshots[0], snapshot)
    outputs = [model(batch(256)[0]).detach().to("cpu", non_blocking=True) for _ in range(40)]
    torch.cuda.synchronize()
    torch.cat(outputs)
    cell, state = nn.Linear(64, 64).cuda(), batch(256)[0]
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        for _ in range(40):
            state = cell(state).tanh()
    state.sum().backward()


def train_compiled(mode: str) -> None:
    """Two graphs, with eager work between and after them, and two shapes in turn."""
    first, second = (torch.compile(part, mode=mode, dynamic=False) for part in (mlp(), nn.Linear(10, 10).cuda()))
    step = trainer(nn.Sequential(first, nn.Tanh(), second))
    for i in range(30):
        torch.compiler.cudagraph_mark_step_begin()
        step(*batch(8192 if i // 5 % 2 else 32)).detach().clone()


@case
def graph_trees() -> None:
    train_compiled(os.environ.get("COMPILE_MODE", "reduce-overhead"))


@case
def graphed_callables() -> None:
    model = mlp()
    graphed = torch.cuda.make_graphed_callables(model, (batch()[0],))
    step = trainer(graphed)
    for _ in range(STEPS):
        step(*batch())
    # Python frees this as it shuts down, on a stream that has not waited for its use.
    with torch.cuda.stream(side := torch.cuda.Stream()):
        kept.append(torch.ones(256, device="cuda"))
    torch.cuda.current_stream().wait_stream(side)
    kept[0].add_(1)


@case
def profiled() -> None:
    """PyTorch's profiler still hears of each tensor."""
    torch.ones(1, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        kept.append(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
    assert max(event.device_memory_usage for event in profile.events()) == 1 << 20


@case
def forked() -> None:
    """The child frees a tensor of its parent's."""
    kept.append(torch.empty(1000, device="cuda"))
    if os.fork() == 0:
        kept.clear()
        os._exit(0)
    assert os.wait()[1] == 0
    kept[0].fill_(1)


@case
def out_of_memory() -> None:
    """Halves a request until it fits."""
    size = 16 << 30
    kept.append(torch.ones(1, device="cuda"))
    while len(kept) == 1:
        try:
            kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.cuda.OutOfMemoryError:
            size //= 2


if __name__ == "__main__":
    main()
