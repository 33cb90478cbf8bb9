"""Every other backward pass adds to its gradients, and so differs from the one before in each layer."""

import torch
import torchvision

torch.backends.cudnn.enabled = False
model = torchvision.models.resnet18(num_classes=10).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
images = torch.randn(2, 3, 32, 32, device="cuda")

for step in range(80):
    loss = model(images).sum()
    loss.backward()
    if step % 2:
        optimizer.step()
        optimizer.zero_grad()
        print(loss.item())  # <- readback-per-run
