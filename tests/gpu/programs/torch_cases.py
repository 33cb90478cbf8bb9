"""PyTorch: its own kernels, cuBLAS, cuDNN, cuSPARSE and NCCL, and graphs."""

import torch
import torch.cuda.nccl

import raw_driver
import scenario


def count(read_each_step: bool = False) -> torch.Tensor:
    values = torch.zeros(scenario.LARGE_BYTES // 4).cuda()
    for _ in range(scenario.STEPS):
        values = values + 1
        largest = values.max()
        if read_each_step:
            print(largest.item())
    print(largest.item())
    return values


def case_profiled() -> None:
    """The profiler hooks the driver too, and must work beside the shim."""
    scenario.profile(count, None)


def case_libraries() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 14 * 14, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images, targets = torch.randn(32, 3, 16, 16).cuda(), torch.randn(32, 10).cuda()
    for _ in range(scenario.STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(images), targets)
        loss.backward()
        optimizer.step()
    print(f"{loss.item():.3f}")


def case_sparse() -> None:
    matrix, values = (2 * torch.eye(256)).to_sparse_csr().cuda(), torch.ones(256, 8).cuda()
    for _ in range(scenario.STEPS):
        values = matrix @ values
    print(values.max().item())


def case_collective() -> None:
    """One rank, which is all that one GPU allows."""
    values = torch.ones(1024).cuda()
    gathered = torch.zeros_like(values)
    for _ in range(scenario.STEPS):
        values.add_(1)
        torch.cuda.nccl.all_reduce([values])
        torch.cuda.nccl.all_gather([values], [gathered])
    print(gathered.max().item())


def case_launch_bound() -> None:
    """Trains a model so small that the device waits for the host."""
    torch.manual_seed(0)
    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, targets = torch.randn(16, 64).cuda(), torch.randn(16, 64).cuda()

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()

    scenario.take_turns(step, torch.cuda.synchronize)


def case_graph() -> None:
    values = torch.zeros(1024).cuda()
    graph = torch.cuda.CUDAGraph()
    # No warm-up: each kernel's first launch is a captured one.
    with torch.cuda.graph(graph):
        values.add_(1)
        values.mul_(2)
    for _ in range(scenario.STEPS):
        graph.replay()
    print(values.max().item())


def case_pinned(waits: bool = True) -> None:
    """A pinned loader, and then a copy to the host that is read after a wait."""
    total = torch.zeros(16, device="cuda")
    for batch in torch.utils.data.DataLoader(torch.ones(64, 16), batch_size=4, pin_memory=True):
        total += batch.cuda(non_blocking=True).sum(0)
    result = total.to("cpu", non_blocking=True)
    if waits:
        torch.cuda.current_stream().synchronize()
    print(result.max().item())


def case_pinned_read_early() -> None:
    case_pinned(waits=False)


def case_ranges() -> None:
    values = torch.zeros(1024).cuda()
    with torch.cuda.nvtx.range("serve"):
        for step in range(scenario.STEPS):
            with torch.cuda.nvtx.range(f"decode {step}"):
                print(values.add_(1)[0].item())


def case_freed_tensor() -> None:
    """With caching off, a tensor's memory goes back to the driver with the tensor."""
    raw_driver.read_freed(count().data_ptr())


def case_out_of_bounds() -> None:
    values = count()
    raw_driver.read_past_allocation(values.data_ptr())


def case_use_after_free() -> None:
    address = count().data_ptr()
    torch.cuda.empty_cache()
    raw_driver.read_freed(address)


def case_device_fault() -> None:
    values = count()
    raw_driver.launch_wild_store(values.data_ptr())
    scenario.expect_device_fault(torch.cuda.synchronize)


def case_bad_index() -> None:
    table, rows = torch.nn.Embedding(100, 32).cuda(), torch.full((64,), 100, device="cuda")
    scenario.expect_device_fault(lambda: table(rows).relu().sum().item(), "assert")


def case_unwaited_batch() -> None:
    """Only cuDNN reads the batch, and only its call names it."""
    convolve, batch = torch.nn.Conv2d(16, 32, 3, bias=False).cuda(), torch.ones(8, 16, 32, 32).pin_memory()
    with torch.cuda.stream(torch.cuda.Stream()):
        uploaded = batch.cuda(non_blocking=True)
    print(convolve(uploaded).shape)
    torch.cuda.synchronize()


def case_over_budget() -> None:
    count()
    torch.empty(scenario.OVER_BUDGET_BYTES, dtype=torch.uint8, device="cuda")


class Overstated:
    """Describes a tensor's memory as longer than it is, which PyTorch cannot check."""

    def __init__(self, tensor: torch.Tensor, length: int) -> None:
        data = (tensor.data_ptr(), False)
        self.__cuda_array_interface__ = {"shape": (length,), "typestr": "<f4", "data": data, "version": 2}


def case_kernel_overrun(faulty: bool = False) -> None:
    values = torch.ones(1024, device="cuda")
    view = torch.as_tensor(Overstated(values, 1025 if faulty else 1024), device="cuda")
    # With no cache, PyTorch aborts if it frees a tensor after the fault.
    doubled = view * 2
    if faulty:
        scenario.expect_device_fault(torch.cuda.synchronize)
    print(doubled.sum().item())


def case_graphed_training() -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(63, 126), torch.nn.ReLU(), torch.nn.Linear(126, 2)).cuda()
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.01), torch.ones(9, 63, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(scenario.STEPS):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for _ in range(scenario.STEPS):
        graph.replay()
    print(f"{model(batch).sum().item():.3f}")


if __name__ == "__main__":
    scenario.main(globals())
