"""Trains a tiny language model, evaluates it and generates from it. Each phase is a loop of its own."""

import argparse

from tinygrad import Tensor, nn
from tinygrad.helpers import Context

parser = argparse.ArgumentParser()
parser.add_argument("--read-in", choices=["training", "evaluation", "generation"], nargs="*", default=[])
options = parser.parse_args()

STEPS, BATCHES, TOKENS = 24, 10, 12
ROWS, WORDS, WIDTH = 8, 8, 4

Tensor.manual_seed(0)
embed, project = Tensor.uniform(WORDS, WIDTH).realize(), Tensor.uniform(WIDTH, WORDS).realize()
optimizer = nn.optim.SGD([embed, project], lr=0.5)


def logits(words: Tensor) -> Tensor:
    return (words.one_hot(WORDS) @ embed).relu() @ project


def batch() -> tuple[Tensor, Tensor]:
    words = Tensor.randint(ROWS, high=WORDS).realize()
    return words, (words + 1) % WORDS


def train() -> None:
    with Context(TRAINING=1):
        for _ in range(STEPS):
            words, following = batch()
            optimizer.zero_grad()
            loss = logits(words).sparse_categorical_crossentropy(following).backward()
            loss.realize(*optimizer.schedule_step())
            if "training" in options.read_in:
                print(loss.item())  # <- readback-per-run in training
    print(f"loss {loss.item():.3f}")


def evaluate() -> None:
    right = Tensor.zeros(1).contiguous().realize()
    for _ in range(BATCHES):
        words, following = batch()
        right.assign(right + (logits(words).argmax(-1) == following).sum()).realize()
        if "evaluation" in options.read_in:
            print(right.item())  # <- readback-per-run in evaluation
    print(f"accuracy {right.item() / (BATCHES * ROWS):.0%}")


def generate() -> None:
    window = Tensor([0] * TOKENS).realize()
    for _ in range(TOKENS):
        word = logits(window[-1:]).argmax(-1).realize()
        window = window[1:].cat(word).realize()
        if "generation" in options.read_in:
            print(word.item())  # <- readback-per-run in generation
    print(window.tolist())


train()
evaluate()
generate()
