"""Races between PyTorch's streams: `streams.py racy` has them, and `streams.py correct` runs their twins.

A line at which a race must be found ends in `# <-`. The expectations are model-labelled. Under
`TORCH_CUDA_SANITIZER=1`, the program prints the name of each case in which PyTorch's own sanitizer finds a race.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.cuda._sanitizer import CUDASanitizerErrors

IS_CORRECT = sys.argv[1] == "correct"
MAIN = torch.cuda.current_stream()

cases: list[Callable[[torch.cuda.Stream], object]] = []
case = cases.append


def after_main(side: torch.cuda.Stream) -> AbstractContextManager[None]:
    """Goes on on the side stream, which only the correct twin makes wait."""
    if IS_CORRECT:
        side.wait_stream(MAIN)
    context: AbstractContextManager[None] = torch.cuda.stream(side)
    return context


def ready(*shape: int) -> torch.Tensor:
    tensor = torch.ones(*shape, device="cuda")
    torch.cuda.synchronize()
    return tensor


@case
def random_then_scale(side: torch.cuda.Stream) -> None:
    a = torch.rand(10000, device="cuda")
    with after_main(side):
        torch.mul(a, 5, out=a)  # <-


@case
def write_after_read(side: torch.cuda.Stream) -> object:
    a = ready(4096)
    b = a.sin()
    with after_main(side):
        a.zero_()  # <-
    return b


@triton.jit  # type: ignore[untyped-decorator]
def join(first: tl.tensor, second: tl.tensor, out: tl.tensor, half: tl.tensor) -> None:
    index = tl.program_id(0) * 128 + tl.arange(0, 128)
    value = tl.load(first + index, index < half, 0) + tl.load(second + index - half, index >= half, 0)
    tl.store(out + index, value)


@case
def input_of_later_threads(side: torch.cuda.Stream) -> object:
    a, b, out = ready(1024), ready(1024), ready(2048)
    b.mul_(2)
    with after_main(side):
        join[(16,)](a, b, out, 1024)  # <-
    return a, b, out


@case
def write_after_write(side: torch.cuda.Stream) -> None:
    a = ready(4096)
    a.fill_(2)
    with after_main(side):
        a.add_(1)  # <-


@case
def indices_of_a_maximum(side: torch.cuda.Stream) -> object:
    values, indices = ready(4096, 4).max(1)
    with after_main(side):
        return values, indices + 1  # <-


@case
def update_of_a_small_tensor(side: torch.cuda.Stream) -> object:
    """It is smaller than the allocator's least block, and a softmax tells nothing of the bytes that it reads."""
    a = ready(10).add_(1)
    with after_main(side):
        return a.softmax(0)  # <-


@case
def upload_then_kernel(side: torch.cuda.Stream) -> object:
    host = torch.ones(4096).pin_memory()
    a = host.cuda(non_blocking=True)
    with after_main(side):
        return a.relu()  # <-


@case
def kernel_then_download(side: torch.cuda.Stream) -> None:
    host = torch.empty(4096).pin_memory()
    a = ready(4096) * 2
    with after_main(side):
        host.copy_(a, non_blocking=True)  # <-


@case
def copy_then_copy(side: torch.cuda.Stream) -> None:
    a, host = torch.empty(10000, device="cuda"), torch.zeros(10000).pin_memory()
    a.copy_(host, non_blocking=True)
    with after_main(side):
        a.to("cpu", non_blocking=True)  # <-


@case
def product_of_unfinished(side: torch.cuda.Stream) -> object:
    w = ready(64, 64)
    a = w + 1
    with after_main(side):
        return a @ w  # <-


@case
def result_of_a_product(side: torch.cuda.Stream) -> object:
    w = ready(8, 64, 64)
    a = torch.bmm(w, w)
    with after_main(side):
        return a.tanh()  # <-


@case
def bias_of_a_layer(side: torch.cuda.Stream) -> object:
    weight, bias, x = ready(64, 64), ready(64), ready(32, 64)
    bias.mul_(2)
    with after_main(side):
        return F.linear(x, weight, bias)  # <-


@case
def result_of_a_layer(side: torch.cuda.Stream) -> object:
    layer, x = nn.Linear(64, 64).cuda(), ready(32, 64)
    a = layer(x)
    with after_main(side):
        return a.softmax(-1)  # <-


@case
def reduction(side: torch.cuda.Stream) -> object:
    a = ready(64, 64).exp()
    with after_main(side):
        return a.sum(0)  # <-


@case
def result_of_a_reduction(side: torch.cuda.Stream) -> object:
    x = ready(64, 256)
    a = x.mean(0)
    with after_main(side):
        return a * 2  # <-


@case
def broadcast(side: torch.cuda.Stream) -> object:
    x = ready(64, 64)
    row = torch.full((64,), 2.0, device="cuda")
    with after_main(side):
        return x + row  # <-


@case
def cast(side: torch.cuda.Stream) -> object:
    a = torch.arange(4096, device="cuda")
    with after_main(side):
        return a.float()  # <-


@case
def concatenation(side: torch.cuda.Stream) -> object:
    x = ready(64, 64)
    a = x.neg()
    with after_main(side):
        return torch.cat([x, a], 1)  # <-


@case
def normalization(side: torch.cuda.Stream) -> object:
    x = ready(64, 64)
    a = F.layer_norm(x, [64])
    with after_main(side):
        return F.dropout(a, 0.5)  # <-


@case
def lookup(side: torch.cuda.Stream) -> object:
    rows, table = torch.zeros(32, dtype=torch.long, device="cuda"), ready(128, 64)
    table.mul_(2)
    with after_main(side):
        return F.embedding(rows, table)  # <-


@case
def indexing(side: torch.cuda.Stream) -> object:
    rows, table = torch.zeros(32, dtype=torch.long, device="cuda"), ready(128, 64)
    table.add_(2)
    with after_main(side):
        return table[rows, rows]  # <-


@case
def checkpoint_during_a_step(side: torch.cuda.Stream) -> None:
    weights, host = [nn.Parameter(ready(256)) for _ in range(3)], torch.empty(256).pin_memory()
    for weight in weights:
        weight.grad = ready(256)
    torch.optim.SGD(weights, lr=0.1, foreach=True).step()
    with after_main(side):
        host.copy_(weights[2].detach(), non_blocking=True)  # <-


@case
def event_recorded_too_early(side: torch.cuda.Stream) -> object:
    a, done = ready(4096), MAIN.record_event()
    a.cos_()
    side.wait_event(done)
    with after_main(side):
        return a + a  # <-


@case
def event_recorded_over(side: torch.cuda.Stream) -> object:
    a = ready(4096).abs_()
    done = MAIN.record_event()
    done.record(torch.cuda.Stream())
    side.wait_event(done)
    with after_main(side):
        return a - 1  # <-


@case
def overlapping_views(side: torch.cuda.Stream) -> None:
    a = ready(1000)
    a[:600].fill_(1)
    with after_main(side):
        a[400:].fill_(2)  # <-


@case
def handed_out_again(side: torch.cuda.Stream) -> object:
    a = ready(1 << 20)
    with torch.cuda.stream(side):
        b = a.sqrt()
    if IS_CORRECT:
        a.record_stream(side)
    del a
    return b, torch.zeros(1 << 20, device="cuda")  # <-


@case
def handed_out_again_to_an_upload(side: torch.cuda.Stream) -> object:
    host, w = torch.ones(512, 64).pin_memory(), ready(64, 64)
    with torch.cuda.stream(side):
        x = host.cuda(non_blocking=True)
    MAIN.wait_stream(side)
    y = x @ w
    if IS_CORRECT:
        x.record_stream(MAIN)
    del x
    with torch.cuda.stream(side):
        return y, host.cuda(non_blocking=True)  # <-


@case
def handed_out_again_to_another_stream(side: torch.cuda.Stream) -> object:
    x = ready(1 << 20)
    total = x.sin().sum()
    buffer = torch.empty_like(x)
    with after_main(side):
        buffer.fill_(1)  # <-
    return x, total, buffer


@case
def slot_is_refilled_under_a_normalization(side: torch.cuda.Stream) -> object:
    ring = ready(3, 32, 128)
    y = F.layer_norm(ring[1], (128,))
    with after_main(side):
        ring[1].zero_()  # <-
    return y


@case
def slot_is_refilled_under_an_embedding(side: torch.cuda.Stream) -> object:
    ring, table = torch.zeros(3, 64, dtype=torch.long, device="cuda"), ready(100, 128)
    y = F.embedding(ring[1], table)
    with after_main(side):
        ring[1].zero_()  # <-
    return y


@case
def graphs_share_a_pool(side: torch.cuda.Stream) -> object:
    x, graphs, pool = ready(32, 128), [torch.cuda.CUDAGraph() for _ in range(2)], torch.cuda.graph_pool_handle()
    for graph in graphs:
        with torch.cuda.graph(graph, pool):
            x.sin().softmax(-1).sum(0)
    graphs[0].replay()
    with after_main(side):
        graphs[1].replay()  # <-
    return x, graphs


@case
def graph_reads_unfinished_input(side: torch.cuda.Stream) -> object:
    x, graph = ready(4096), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 3
    x.normal_()
    with after_main(side):
        graph.replay()  # <-
    return y


@case
def graphs_output_is_read_early(side: torch.cuda.Stream) -> object:
    x, graph = ready(256, 256), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x.softmax(1)
    graph.replay()
    with after_main(side):
        return y.argmax(1)  # <-


@case
def branches_of_a_graph(side: torch.cuda.Stream) -> object:
    x, graph = ready(4096), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        capturing = torch.cuda.current_stream()
        side.wait_stream(capturing)
        a = x * 3
        if IS_CORRECT:
            side.wait_stream(capturing)
        with torch.cuda.stream(side):
            b = a + 1
        capturing.wait_stream(side)
    graph.replay()  # <-
    return b


@case
def many_kernels_of_two_lines(side: torch.cuda.Stream) -> None:
    for operation in (torch.sin, torch.exp, torch.abs):
        a = torch.rand(10000, device="cuda")
        with after_main(side):
            operation(a, out=a)  # <-
        torch.cuda.synchronize()


@case
def disjoint_views(side: torch.cuda.Stream) -> None:
    rows, columns, interleaved = ready(64, 64), ready(64, 64), ready(4096)
    for half, stream in enumerate([MAIN, side]):
        with torch.cuda.stream(stream):
            rows[32 * half : 32 * half + 32].add_(1)
            columns[:, 32 * half : 32 * half + 32].mul_(2)
            interleaved[half::2].zero_()


@case
def comparisons_into_halves(side: torch.cuda.Stream) -> None:
    x, mask = ready(1024), torch.empty(2048, dtype=torch.bool, device="cuda")
    torch.lt(x, x, out=mask[:1024])
    with torch.cuda.stream(side):
        torch.gt(x, x, out=mask[1024:])


@case
def two_readers(side: torch.cuda.Stream) -> object:
    model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU(), nn.Softmax(-1)).cuda()
    x = ready(32, 64)
    with torch.cuda.stream(side):
        first = model(x).sum()
    return first, model(x).sum()


@case
def rows_are_swapped_in_while_others_are_read(side: torch.cuda.Stream) -> object:
    host, rows = torch.ones(8, 64).pin_memory(), torch.arange(64, 96, device="cuda")
    cache = ready(128, 64)
    with torch.cuda.stream(side):
        cache[:8].copy_(host, non_blocking=True)
    return cache[rows], cache.index_select(0, rows)


def main() -> None:
    for each in cases:
        results = None
        try:
            results = each(torch.cuda.Stream())
        except CUDASanitizerErrors:
            print(each.__name__)
        torch.cuda.synchronize()
        del results
        torch.cuda.empty_cache()


main()
