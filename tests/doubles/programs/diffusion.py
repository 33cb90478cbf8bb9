"""A DDIM sampler with guidance: each image is denoised on the device, and then fetched."""

import math

import torch
from torch import nn

IMAGES, STEPS, PIXELS, WIDTH, GUIDANCE = 8, 25, 256, 128, 7.5


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter, self.leave = nn.Linear(PIXELS, WIDTH), nn.Linear(WIDTH, PIXELS)
        self.time = nn.Embedding(STEPS, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH)) for _ in range(4)
        )

    def forward(self, noisy: torch.Tensor, time: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        hidden = self.enter(noisy) + self.time(time) + prompt
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.leave(hidden)


model = Denoiser().cuda().eval()
signal = [math.cos(t / (STEPS + 1) * math.pi / 2) ** 2 for t in range(STEPS + 1)]
times = torch.arange(STEPS, device="cuda")


def sample(prompt: torch.Tensor) -> torch.Tensor:
    prompts = torch.stack([torch.zeros_like(prompt), prompt])
    image = torch.randn(1, PIXELS, device="cuda")
    for t in reversed(range(STEPS)):
        free, led = model(image.expand(2, PIXELS), times[t], prompts).chunk(2)
        noise = free + GUIDANCE * (led - free)
        clean = (image - math.sqrt(1 - signal[t + 1]) * noise) / math.sqrt(signal[t + 1])
        image = math.sqrt(signal[t]) * clean + math.sqrt(1 - signal[t]) * noise
    return ((image.clamp(-1, 1) + 1) * 127.5).to(torch.uint8)


with torch.no_grad():
    gallery = [sample(prompt).cpu() for prompt in torch.randn(IMAGES, WIDTH, device="cuda")]
print(f"{len(gallery)} images")
