"""Mistakes that no call reports: `mistakes.py faulty` has them, and `mistakes.py correct` runs their twins.

It needs two devices, and works on the second. A line at which a finding must be ends in `# <-` and its rule. The
expectations are model-labelled.
"""

import sys
from collections.abc import Callable

import torch
from torch import nn

IS_CORRECT = sys.argv[1] == "correct"

cases: list[Callable[[], object]] = []
case = cases.append


def fresh(*shape: int) -> torch.Tensor:
    return (torch.zeros if IS_CORRECT else torch.empty)(*shape, device="cuda")


@case
def accumulator() -> None:
    total = fresh(1000)
    total += torch.ones(1000, device="cuda")  # <- uninitialized


@case
def sum_of_empty() -> object:
    return fresh(1000).sum()  # <- uninitialized


@case
def result_never_made() -> object:
    return fresh(1000).cpu()  # <- uninitialized


@case
def weights_never_loaded() -> object:
    model = nn.Sequential(nn.LayerNorm(64, device="cuda"), nn.Linear(64, 64, device="cuda"))
    last = nn.Linear(64, 64, bias=False, device="meta").to_empty(device="cuda")
    if IS_CORRECT:
        last.reset_parameters()
    return last(model(torch.ones(8, 64, device="cuda")))  # <- uninitialized


@case
def empty_tensors_that_are_used_well() -> object:
    x, index = torch.ones(64, 64, device="cuda"), torch.arange(64, device="cuda")

    def empty() -> torch.Tensor:
        return torch.empty_like(x)

    mask, by_rows, parts = x > 0, empty(), [empty(), empty()]
    by_rows[index] = x
    torch.split_with_sizes_copy(torch.cat([x, x]), [64, 64], out=parts)
    filled = [
        by_rows,
        *parts,
        empty().masked_fill_(mask, 1).masked_fill_(~mask, 0),
        torch.where(mask, x, empty()),
        torch.cat([x, empty()])[:64],
        empty().half().normal_(),
        empty().clone().copy_(x),
        empty().scatter_(0, index[:, None].expand(64, 64), x),
        torch.mm(x, x, out=empty()),
        torch.addmm(empty(), x, x, beta=0),
    ]
    return [(it * 2).sum() for it in filled]


@case
def compiled_with_a_cold_cache() -> object:
    """The autotuner is the first to read the input of `double`, and saves `result` before each try."""
    double = torch.compile(lambda x: x * 2)  # <- uninitialized

    def unsort(x: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
        result = torch.empty_like(x)
        result[order] = x + 1
        return result

    return torch.compile(unsort)(double(fresh(64, 1024)), torch.arange(64, device="cuda"))


@case
def side_stream_never_joins() -> None:
    x, side, graph = torch.ones(1000, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, current = x + 1, torch.cuda.current_stream()
        if IS_CORRECT:
            side.wait_stream(current)
        with torch.cuda.stream(side):
            y.mul_(2)  # <- capture-escape
        if IS_CORRECT:
            current.wait_stream(side)
    graph.replay()


@case
def extension_on_default_stream() -> None:
    x, graph = torch.ones(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.empty_like(x)
        with torch.cuda.stream(torch.cuda.current_stream() if IS_CORRECT else torch.cuda.default_stream()):
            torch.mm(x, x, out=y)  # <- capture-escape
        y.relu()
    graph.replay()


@case
def placeholder_of_a_graph() -> None:
    placeholder, graph = torch.empty(5, device="cuda"), torch.cuda.CUDAGraph()
    placeholder.mul(2)
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        placeholder.mul(2)
    placeholder.fill_(3)
    graph.replay()


@case
def graphed_callable() -> None:
    inputs = torch.ones(8, 64, device="cuda")
    model = torch.cuda.make_graphed_callables(nn.Sequential(nn.Linear(64, 64), nn.ReLU()).cuda(), (inputs,))
    model(inputs).sum().backward()


@case
def ignored_addend() -> object:
    vector = torch.ones(8, device="cuda")
    return torch.addr(torch.empty(8, 8, device="cuda"), vector, vector, beta=0)


def main() -> None:
    if not IS_CORRECT:
        torch.cuda.synchronize()  # <- idle-context
    torch.cuda.set_device(1)
    for each in cases:
        each()
        torch.cuda.synchronize()


main()
