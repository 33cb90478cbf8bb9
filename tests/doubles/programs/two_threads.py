"""One thread trains a model while another, on its own stream, looks for near neighbours."""

# case sound:
# case one_faulty: --print-each

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--print-each", action="store_true", help="print each neighbour as it is found")
options = parser.parse_args()

ready = threading.Barrier(2, timeout=60)


def train() -> None:
    model = nn.Sequential(nn.Linear(30, 120), nn.ReLU(), nn.Linear(120, 3)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    ready.wait()
    for _ in range(200):
        points = torch.randn(32, 30, device="cuda")
        loss = F.huber_loss(model(points), points[:, :3])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f}")


def search() -> None:
    with torch.cuda.stream(torch.cuda.Stream()):
        index = F.normalize(torch.randn(2000, 64, device="cuda"))
        nearest = torch.empty(40, dtype=torch.long, device="cuda")
        ready.wait()
        for number in range(len(nearest)):
            time.sleep(0.005)  # for the next query
            nearest[number] = (index @ F.normalize(torch.randn(1, 64, device="cuda")).T).argmax()
            if options.print_each:
                print(nearest[number].item())  # <- readback-per-run in one_faulty
        print(nearest.tolist())


with ThreadPoolExecutor(2) as pool:
    for job in [pool.submit(train), pool.submit(search)]:
        job.result()
