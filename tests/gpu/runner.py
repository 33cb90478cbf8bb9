"""Runs one case: without cuvet, then with it, then the analyzer and the checks."""

import contextlib
import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cases import BUDGET, PROGRAMS, Case
from checks import Evidence, require
from cuvet_cli import Command, Cuvet, Finished, Json, Process, json_lines, output, rules, run, started
from inside_kernels import Trial
from results import LOG

COMMAND_LIMIT_SECONDS = 150
CONVERSATION_LIMIT_SECONDS = 300
WARNING_RULES = {"sync-per-run", "alloc-per-run", "upload-per-run", "leak"}


@dataclass(frozen=True)
class Runner:
    cuvet: Cuvet
    driver: str | None
    env: Mapping[str, str]

    def run_case(self, case: Case, program: Command, folder: Path) -> str:
        """Returns what the checks saw, or raises. Leaves the trace and a log in `folder`."""
        traits = PROGRAMS[case.program]
        command = program if traits.is_twin and case.scenario == "correct" else [*program, case.scenario]
        env = {**self.env, **traits.env, **case.env}
        trace, log = folder / "trace.cuvet", folder / LOG
        if case.procedure:
            # A program may leave files where it runs.
            there: Command = ["env", "-C", folder]
            trial = Trial(
                self.cuvet,
                self.driver,
                command,
                folder,
                run=lambda it: _run([*there, *it], env, log),
                start=lambda it: _start([*there, *it], env, log),
            )
            return case.procedure(trial)

        # Only `record` can choose a driver, so with one there is no run without cuvet to compare with.
        plain = None if self.driver else output(_run(command, env, log))
        recorded = output(_run(self.cuvet.record(trace, command, self.driver, traits.record_flags), env, log))
        require(recorded or traits.is_twin, "the program printed nothing")
        require(plain in (None, recorded), f"recording changed the output from {plain!r} to {recorded!r}")

        analysis = _run(self.cuvet.analyze(trace, "--budget", BUDGET), {}, log)
        report = json.loads(output(analysis, statuses=(0, 1)))
        calls = json_lines(output(run(self.cuvet.dump(trace), limit=COMMAND_LIMIT_SECONDS)))

        def profile() -> Json:
            chrome_trace = folder / "torch-profiler.json"
            output(_run([*command, "--profile", chrome_trace], env, log))
            loaded: Json = json.loads(chrome_trace.read_text(errors="replace"))
            return loaded

        def gate(scenario: str) -> Json:
            earlier, baseline = folder / f"{scenario}.cuvet", folder / "baseline.toml"
            output(_run(self.cuvet.record(earlier, [*program, scenario], self.driver), env, log))
            output(_run(self.cuvet.check(earlier, baseline, "--update-baseline"), {}, log))
            judged: Json = json.loads(output(_run(self.cuvet.check(trace, baseline), {}, log), statuses=(1,)))
            return judged

        notes = [check(Evidence(calls, report, profile, gate)) for check in case.checks]
        require(report["complete"], "the trace is incomplete")
        require(report["simulated"] == (self.driver == "sim"), f"the trace has simulated = {report['simulated']}")
        require(
            traits.is_twin or report["summary"]["kernels"], "the trace has no kernel, so its findings prove nothing"
        )
        is_accepted = case.needs_refusal and all(call["code"] == 0 for call in calls)
        notes += ["this driver accepts the call, so it is no fault"] if is_accepted else []
        expected = {case.finding} if case.finding and not is_accepted else set()
        messages = "".join(f"\n{finding['rule']}: {finding['message']}" for finding in report["findings"])
        tolerated = rules(report) & traits.tolerated - expected
        found = rules(report) - tolerated
        require(found == expected, f"found {sorted(found)}, expected {sorted(expected)}{messages}")
        notes += [f"also {rule}" for rule in sorted(tolerated)]
        must_fail = bool(expected - WARNING_RULES)
        require(analysis.returncode == must_fail, f"analyze exited with {analysis.returncode}")
        return "; ".join([*(expected or ["no finding"]), *notes])


def _prompt(command: Command, env: Mapping[str, str]) -> str:
    return "$ " + shlex.join([*(f"{name}={value}" for name, value in env.items()), *map(str, command)])


def _run(command: Command, env: Mapping[str, str], log: Path) -> Finished:
    with log.open("a") as file:
        print(_prompt(command, env), file=file, flush=True)
        finished = run(command, env, COMMAND_LIMIT_SECONDS)
        print(f"{finished.stdout}{finished.stderr}[exit status {finished.returncode}]\n", file=file)
    return finished


@contextlib.contextmanager
def _start(command: Command, env: Mapping[str, str], log: Path) -> Iterator[Process]:
    with log.open("a") as file:
        print(_prompt(command, env), file=file, flush=True)
        with started(command, env, CONVERSATION_LIMIT_SECONDS, stderr=file) as process:
            yield process
