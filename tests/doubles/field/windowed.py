"""Training in phases, each a range. It prints PyTorch's own peak within `steady`."""

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 2)).cuda()
optimizer = torch.optim.Adam(model.parameters())
batch, side = torch.empty(512, 64, device="cuda"), torch.cuda.Stream()
outputs = []


def step() -> torch.Tensor:
    optimizer.zero_grad()
    output: torch.Tensor = model(batch)
    output.square().mean().backward()
    optimizer.step()
    return output.detach()


with torch.cuda.nvtx.range("warm-up"):
    torch.ones(64 << 20, device="cuda")
    with torch.cuda.stream(side):
        batch.normal_()
        torch.ones(4 << 20, device="cuda")  # Its block stays idle from here on.
    torch.cuda.current_stream().wait_stream(side)
    for _ in range(60):
        step().sum().item()
torch.cuda.reset_peak_memory_stats()
with torch.cuda.nvtx.range("steady"):
    for _ in range(20):
        outputs.append(step().repeat(1, 64))
print(torch.cuda.max_memory_allocated())
torch.cat(outputs).sum().item()
