"""Fixtures that several test files share."""

from pathlib import Path

import pytest

from corpus import generate


@pytest.fixture(scope="session")
def corpus(tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    return generate(tmp_path_factory.mktemp("corpus"))
