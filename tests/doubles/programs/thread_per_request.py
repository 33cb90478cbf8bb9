"""A server that starts a thread for each request. No thread has a loop, and together they are one."""

import random
import threading

import torch
from torch import nn

REQUESTS = 60

model = nn.Sequential(nn.Linear(24, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 6)).cuda().eval()
device_lock, workers = threading.Lock(), threading.Semaphore(4)
replies: dict[int, list[float]] = {}


def handle(number: int, features: list[float]) -> None:
    try:
        row = torch.tensor([features]).pin_memory()
        with device_lock, torch.inference_mode():
            chances = model(row.cuda(non_blocking=True)).softmax(1)
            replies[number] = chances[0].tolist()  # <- readback-per-run
    finally:
        workers.release()


threads = []
for number in range(REQUESTS):
    workers.acquire()
    threads.append(threading.Thread(target=handle, args=(number, [random.random() for _ in range(24)])))
    threads[-1].start()
for thread in threads:
    thread.join()
assert len(replies) == REQUESTS
