"""The environment stands for edits to these tests."""

import os

import pytest

from simulated import MIB, allocate, launch, read_each_step


def test_known() -> None:
    read_each_step(copies=int(os.environ.get("COPIES", 1)))


@pytest.mark.parametrize("name", ['"quoted".\\', "*"])
def test_memory(name: str) -> None:
    if "ON_CPU" not in os.environ:
        launch(allocate(int(os.environ.get("MEBIBYTES", 1)) * MIB))
