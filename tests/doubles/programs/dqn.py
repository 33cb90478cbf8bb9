"""Deep Q-learning on a pole-balancing toy. The environment runs on the host, so it needs each action."""

import copy
import random

import torch
import torch.nn.functional as F
from torch import nn

FRAMES, WARM_UP, BATCH, TRAIN_EVERY, TARGET_EVERY = 200, 32, 32, 2, 50
EPSILON, GAMMA = 0.1, 0.99


class Pole:
    def __init__(self) -> None:
        self.state = [0.0, 0.0, 0.02, 0.0]

    def step(self, action: int) -> tuple[list[float], float]:
        x, speed, angle, spin = self.state
        force = 1.0 if action else -1.0
        self.state = [x + 0.02 * speed, speed + 0.2 * force, angle + 0.02 * spin, spin + 0.3 * (angle - force)]
        fallen = abs(self.state[2]) > 0.2
        if fallen:
            self.state = [0.0, 0.0, 0.02, 0.0]
        return self.state, float(not fallen)


random.seed(0)
policy = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)).cuda()
target = copy.deepcopy(policy)
optimizer = torch.optim.AdamW(policy.parameters(), 1e-4)
memory: list[list[float]] = []


def choose(state: list[float]) -> int:
    if random.random() < EPSILON:
        return random.randrange(2)
    with torch.no_grad():
        values = policy(torch.tensor(state).pin_memory().cuda(non_blocking=True))
    return int(values.argmax().item())  # <- readback-per-run


def learn() -> None:
    rows = torch.tensor(random.sample(memory, BATCH)).pin_memory().cuda(non_blocking=True)
    states, actions, rewards, following = rows.split([4, 1, 1, 4], dim=1)
    with torch.no_grad():
        expected = rewards + GAMMA * rewards * target(following).max(1, keepdim=True).values
    loss = F.smooth_l1_loss(policy(states).gather(1, actions.long()), expected)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_value_(policy.parameters(), 100)
    optimizer.step()


pole = Pole()
for frame in range(FRAMES):
    state = pole.state
    action = choose(state)
    following, reward = pole.step(action)
    memory.append([*state, action, reward, *following])
    if frame >= WARM_UP and frame % TRAIN_EVERY == 0:
        learn()
    if frame % TARGET_EVERY == 0:
        target.load_state_dict(policy.state_dict())
