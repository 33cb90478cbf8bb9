"""Has each test judged as it ends, and puts the verdicts into pytest's report."""

from __future__ import annotations

import ast
import inspect
import math
import unittest
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import CodeType
from typing import NoReturn, SupportsFloat

import pytest

import cuvet
from cuvet._command import CommandError, Diagnostic, Frame, Judge, Verdict

__tracebackhide__ = True
LISTED = 5
# The judge knows a fixture inside a test by the name of this range.
FIXTURE = "pytest fixture"
_VERDICT = pytest.StashKey[Verdict]()


class Finding(AssertionError):
    __module__ = "cuvet"


class FindingWarning(UserWarning):
    pass


def _baseline(config: pytest.Config) -> Path:
    named: str | None = config.option.cuvet_baseline
    return config.invocation_params.dir / named if named else config.rootpath / "cuvet-tests.toml"


def start_judge(config: pytest.Config) -> Judge:
    options, baseline = config.option, _baseline(config)
    is_wanted = options.cuvet_update_baseline or options.cuvet_baseline or baseline.exists()
    arguments = [f"--baseline={baseline}"] if is_wanted else []
    arguments += ["--update-baseline"] if options.cuvet_update_baseline else []
    try:
        return Judge(config.rootpath, arguments)
    except CommandError as error:
        raise pytest.UsageError(f"cuvet: {error}") from None


class Tests:
    """In each process that runs tests."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.phase = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self.judge = start_judge(self.config)

    def pytest_sessionfinish(self) -> None:
        try:
            self.judge.close()
        except CommandError as error:
            pytest.exit(f"cuvet: {error}", pytest.ExitCode.INTERNAL_ERROR)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._judged(item, "setup")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        case = getattr(item, "instance", None)
        # pytest runs these as part of the call.
        if isinstance(case, unittest.TestCase):
            for name in ("setUp", "tearDown"):
                setattr(case, name, cuvet.range(FIXTURE)(getattr(case, name)))
        yield from self._judged(item, "call")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._judged(item, "teardown")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self) -> Generator[None, object, object]:
        """A test can ask for a fixture while it runs."""
        with cuvet.range(FIXTURE) if self.phase == "call" else nullcontext():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # xdist carries a report's attributes over to its main process.
        vars(report)["cuvet"] = item.stash.get(_VERDICT, None)
        return report

    def _judged(self, item: pytest.Item, phase: str) -> Generator[None, None, None]:
        self.phase = phase
        try:
            with cuvet.range(item.nodeid):
                yield
        except BaseException:
            # What cuvet saw may explain the test's own failure.
            verdict = self._ask(item, phase, passed=False)
            item.add_report_section(phase, "cuvet", _text(verdict["errors"] + verdict["warnings"]))
            raise
        # unittest's failures and skips are kept there, and not raised.
        verdict = self._ask(item, phase, passed=not getattr(item, "_excinfo", None))
        for warning in verdict["warnings"]:
            place = _python_frames(warning["stack"], item)[:1] or [(str(item.path), (item.location[1] or 0) + 1, "")]
            warnings.warn_explicit(warning["text"], FindingWarning, *place[0][:2])
        if verdict["errors"]:
            _raise_at(Finding(_text(verdict["errors"])), verdict["errors"][0]["stack"], item)

    def _ask(self, item: pytest.Item, phase: str, passed: bool) -> Verdict:
        try:
            if phase == "call":
                verdict = self.judge.judge("test", name=_name(item), budgets=_budgets(item), passed=passed)
            else:
                verdict = self.judge.judge("fixtures")
        except CommandError as error:
            verdict = Verdict(
                errors=[Diagnostic(text=f"error: {error}", stack=[])],
                warnings=[],
                used_cuda=False,
                accepted=0,
                improvements=[],
                not_checked=[],
            )
        item.stash[_VERDICT] = verdict
        return verdict


def _name(item: pytest.Item) -> str:
    """Without the group that xdist's `--dist loadgroup` adds."""
    has_group = getattr(item.config.option, "loadgroup", False) and item.get_closest_marker("xdist_group")
    return item.nodeid.rpartition("@")[0] if has_group else item.nodeid


def _budgets(item: pytest.Item) -> dict[str, object]:
    """A function's keys override its class's and its module's, and `None` takes one away."""
    budgets: dict[str, object] = {}
    for marker in reversed(list(item.iter_markers("cuvet"))):
        budgets.update(dict.fromkeys(map(str, marker.args), True), **marker.kwargs)
    return {key: _plain(value) for key, value in budgets.items() if value is not None}


def _plain(value: object) -> object:
    """A number may come as `1.5e9`, or from NumPy."""
    if isinstance(value, bool):
        return value
    return int(float(value)) if isinstance(value, SupportsFloat) and math.isfinite(value) else str(value)


def _text(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n\n".join(diagnostic["text"] for diagnostic in diagnostics)


def _python_frames(stack: Sequence[Frame], item: pytest.Item) -> list[tuple[str, int, str]]:
    """Innermost first, as far out as the test's file is in the stack, or else only the first."""
    frames = [(it["file"], it["line"], it["function"]) for it in stack if it["file"] and it["line"]]
    frames = [frame for frame in frames if frame[0].endswith(".py")]
    return frames[: 1 + max((index for index, frame in enumerate(frames) if Path(frame[0]) == item.path), default=0)]


def _raise_at(error: Finding, stack: Sequence[Frame], item: pytest.Item) -> NoReturn:
    """Raises it through frames that stand for those of the finding, so that pytest shows it as any other failure."""

    def fail() -> NoReturn:
        raise error

    test: CodeType | None = getattr(inspect.unwrap(getattr(item, "function", fail)), "__code__", None)
    frames = _python_frames(stack, item) or ([(test.co_filename, test.co_firstlineno, test.co_name)] if test else [])
    inner: Callable[[], object] = fail
    for file, line, function in frames:
        name = function.rpartition(".")[2]
        is_test = test and (file, name) == (test.co_filename, test.co_name)
        first = min(test.co_firstlineno, line) if test and is_test else line
        call = ast.parse("inner()", mode="eval")
        for node in ast.walk(call):
            # With no columns, which would underline the wrong part of the line.
            vars(node).update(lineno=line - first + 1, end_lineno=line - first + 1, col_offset=-1, end_col_offset=-1)
        code = compile(call, file, "eval").replace(co_name=name, co_firstlineno=first)
        inner = partial(eval, code, {"inner": inner}, {})
    inner()
    raise error


class Summary:
    """In the process that prints the report."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.tests = self.with_cuda = self.accepted = 0
        self.notes: dict[str, None] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        verdict: Verdict | None = getattr(report, "cuvet", None)
        if verdict is None or report.when != "call" or report.skipped or hasattr(report, "context"):
            return
        self.tests += 1
        self.with_cuda += verdict["used_cuda"]
        self.accepted += verdict["accepted"]
        self.notes.update({f"improved: {report.nodeid}: {what}": None for what in verdict["improvements"]})
        self.notes.update({f"not checked {why}": None for why in verdict["not_checked"]})

    def _lacks_evidence(self) -> bool:
        """A part of a suite may well have no test that needs a GPU."""
        options = self.config.option
        is_part = options.keyword or options.markexpr or getattr(options, "lf", False)
        return self.with_cuda == 0 and not is_part and not any("::" in argument for argument in self.config.args)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and self._lacks_evidence():
            session.exitstatus = 2

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write, verbose = terminalreporter.write_line, self.config.option.verbose > 0
        terminalreporter.section("cuvet")
        accepted = f"; findings that are known or allowed: {self.accepted}" if self.accepted else ""
        write(f"tests that used CUDA: {self.with_cuda} of {self.tests}{accepted}")
        for note in list(self.notes)[: None if verbose else LISTED]:
            write(note)
        if len(self.notes) > LISTED and not verbose:
            write(f"and {len(self.notes) - LISTED} more, which -v lists")
        if self._lacks_evidence():
            write("error: no test used CUDA, so there is nothing to judge; run `cuvet doctor`", red=True)
        elif self.config.option.cuvet_update_baseline:
            write(f"updated {_baseline(self.config)}")
