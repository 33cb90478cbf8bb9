"""Correct programs with real models and PyTorch's default settings: cuDNN, cuBLASLt, cuSOLVER, cuFFT and the compiler.

None waits for the device in each step. Each prints a line that does not depend on rounding.
"""

from collections.abc import Callable, Iterable

import torch
from torch import nn
from torch.nn import functional

import scenario


def fit(loss: Callable[[], torch.Tensor], parameters: Iterable[nn.Parameter], fused: bool | None = None) -> None:
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=fused)
    for _ in range(scenario.STEPS):
        optimizer.zero_grad()
        last = loss()
        last.backward()
        optimizer.step()
    print(last.isfinite().item())


def classify(model: nn.Module, side: int = 64, dtype: torch.dtype | None = None) -> None:
    images, labels = torch.randn(16, 3, side, side, device="cuda"), torch.randint(10, (16,), device="cuda")

    def loss() -> torch.Tensor:
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            return functional.cross_entropy(model(images), labels)

    fit(loss, model.parameters())


def case_resnet() -> None:
    import torchvision

    classify(torchvision.models.resnet18(num_classes=10).cuda())


def case_autotuned_convolutions() -> None:
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18(num_classes=10).to("cuda", memory_format=torch.channels_last)
    classify(model, dtype=torch.bfloat16)


def case_depthwise() -> None:
    import torchvision

    classify(torchvision.models.mobilenet_v3_small(num_classes=10).cuda(), dtype=torch.bfloat16)


def case_scaled_loader() -> None:
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(), nn.LazyLinear(10)).cuda()
    model(torch.zeros(2, 3, 32, 32, device="cuda"))
    data = torch.utils.data.TensorDataset(torch.randn(640, 3, 32, 32), torch.randint(10, (640,)))
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
    for images, labels in torch.utils.data.DataLoader(data, batch_size=32, num_workers=2, pin_memory=True):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = functional.cross_entropy(model(images.cuda(non_blocking=True)), labels.cuda(non_blocking=True))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    print(loss.isfinite().item())


def case_lstm() -> None:
    model, tokens = nn.LSTM(64, 128, 2, dropout=0.1, bidirectional=True).cuda(), torch.randn(24, 8, 64, device="cuda")
    fit(lambda: model(tokens)[0].square().mean(), model.parameters())


def encoder(dtype: torch.dtype = torch.bfloat16) -> tuple[nn.Module, torch.Tensor]:
    layer = nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)
    return nn.TransformerEncoder(layer, 2).to("cuda", dtype), torch.randn(8, 128, 256, device="cuda", dtype=dtype)


def case_attention() -> None:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    model, tokens = encoder()
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        with sdpa_kernel(backend):
            fit(lambda: model(tokens).square().mean(), model.parameters(), fused=True)


def compiled(mode: str) -> None:
    model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.LayerNorm(512), nn.Linear(512, 256)).cuda()
    fast, tokens = torch.compile(model, mode=mode), torch.randn(64, 256, device="cuda")
    fit(lambda: fast(tokens).square().mean(), model.parameters())


def case_compiled() -> None:
    compiled("default")


def case_compiled_to_graphs() -> None:
    compiled("reduce-overhead")


def case_compiled_and_autotuned() -> None:
    compiled("max-autotune")


def case_language_model() -> None:
    import transformers

    shape = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1000, **shape)).to("cuda", torch.bfloat16)
    tokens = torch.randint(1000, (4, 128), device="cuda")
    fit(lambda: model(tokens, labels=tokens).loss, model.parameters())


def case_spectra() -> None:
    signal = torch.randn(32, 1000, device="cuda")
    for _ in range(scenario.STEPS):
        signal = torch.fft.irfft(torch.fft.rfft(signal) * 0.9)
    print(signal.isfinite().all().item())


def case_factorizations() -> None:
    """The `_ex` forms do not wait for the factorization's status."""
    matrix = torch.eye(256, device="cuda") * 300 + torch.rand(256, 256, device="cuda")
    solution = torch.ones(256, 4, device="cuda")
    for _ in range(scenario.STEPS):
        factor = torch.linalg.cholesky_ex(matrix @ matrix.T).L
        solution = torch.linalg.solve_triangular(factor, solution, upper=False) + torch.linalg.qr(solution).Q
    print(solution.isfinite().all().item())


def case_side_stream() -> None:
    """Convolutions and products on two streams, with their libraries' workspaces."""
    model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.Flatten(), nn.Linear(32 * 30 * 30, 64)).cuda().requires_grad_(False)
    images, side, main = torch.randn(16, 8, 32, 32, device="cuda"), torch.cuda.Stream(), torch.cuda.current_stream()
    total = torch.zeros(16, 64, device="cuda")
    for _ in range(scenario.STEPS):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            other = model(images)
        own = model(images)
        main.wait_stream(side)
        total += own + other
    print(total.isfinite().all().item())


if __name__ == "__main__":
    scenario.main(globals())
