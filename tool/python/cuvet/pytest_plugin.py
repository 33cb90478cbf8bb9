"""`pytest --cuvet`. pytest loads this in every run, so all that needs the option is in `_pytest_run`."""

from __future__ import annotations

import os
import shlex
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from cuvet import _command, _shim


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("cuvet").addoption
    option("--cuvet", action="store_true", help="record CUDA calls, and fail each test that causes a finding")
    option("--cuvet-update-baseline", action="store_true", help="as --cuvet, and accept what the tests that run do")
    option("--cuvet-baseline", metavar="FILE", help="the tests' baselines (default: cuvet-tests.toml in the rootdir)")
    option("--cuvet-keep", metavar="FILE", help="keep the trace in this file")
    option("--cuvet-record", metavar="OPTIONS", default="", help="options of `cuvet record`, such as '--driver sim'")


def _is_on(options: Namespace) -> bool:
    return bool(options.cuvet or options.cuvet_update_baseline)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    """Comes before pytest takes over the standard streams, and before a conftest.py imports a framework."""
    options = early_config.known_args_namespace
    may_have_workers = (getattr(options, "numprocesses", 0) or getattr(options, "tx", [])) and not options.usepdb
    if _is_on(options) and not may_have_workers:
        _ensure_recorded(early_config, options)
    yield


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cuvet(**budgets): this test's budgets under --cuvet, such as readbacks=0")
    if not _is_on(config.option) or config.option.collectonly or config.option.help:
        return
    from cuvet._pytest_run import Summary, Tests, start_judge

    if config.pluginmanager.has_plugin("dsession"):
        # A mistake in the settings is told here, once.
        start_judge(config).close()
        config.pluginmanager.register(_Workers())
    else:
        _ensure_recorded(config, config.option)
        config.pluginmanager.register(Tests(config))
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(config))


class _Workers:
    """Gives each of xdist's workers a recording of its own, with the processes that its tests start."""

    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: list[Any]) -> None:
        for spec in specs:
            if not spec.popen:
                raise pytest.UsageError("--cuvet records only xdist's workers on this machine")
            spec.python = shlex.join([*_recorder(config.option, is_worker=True), spec.python or sys.executable])


def _recorder(options: Namespace, is_worker: bool) -> list[str]:
    if options.cuvet_keep is None:
        output = ["--discard", "--output", str(Path(tempfile.gettempdir(), "cuvet-pytest-%h-%p.cuvet"))]
    else:
        file = Path(options.cuvet_keep).absolute()
        output = ["--output", str(file.with_stem(f"{file.stem}-%p") if is_worker else file)]
    try:
        return [_command.find(), "record", *output, *shlex.split(options.cuvet_record), "--"]
    except (_command.CommandError, ValueError) as error:
        raise pytest.UsageError(f"--cuvet: {error}") from None


def _ensure_recorded(config: pytest.Config, options: Namespace) -> None:
    """The shim must be there when a process starts, so this one starts again under `cuvet record`."""
    if _shim.IS_RECORDED:
        return
    # A script that calls `pytest.main` would repeat all that it did before. A second start would not be the last.
    if list(config.invocation_params.args) != sys.argv[1:] or "CUVET_REAPER" in os.environ:
        raise pytest.UsageError("--cuvet cannot start this program again by itself; run it under `cuvet record --`")
    arguments = getattr(sys, "orig_argv", ["python", "-m", "pytest", *sys.argv[1:]])[1:]
    command = [*_recorder(options, is_worker=False), sys.executable, *arguments]
    os.chdir(config.invocation_params.dir)
    os.execv(command[0], command)
