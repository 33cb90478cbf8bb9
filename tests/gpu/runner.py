"""Runs one case: without cuvet, then with it, then the analyzer and the checks."""

import json
import re
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cases import BUDGET, PROGRAMS, Case
from checks import Evidence, require
from cuvet_cli import Command, CommandError, Cuvet, Finished, Json, json_lines, output, rules, run
from inside_kernels import Trial

COMMAND_LIMIT_SECONDS = 150
TIMED_ROUNDS = 3
WARNING_RULES = {"sync-per-run", "alloc-per-run", "upload-per-run", "leak"}


@dataclass(frozen=True)
class Runner:
    cuvet: Cuvet
    driver: str | None
    deadline: float
    """On the clock of `time.monotonic`."""
    env: Mapping[str, str]

    def run_case(self, case: Case, program: Command, folder: Path) -> str:
        """Returns what the checks saw, or raises. Leaves the trace and a log in `folder`."""
        traits = PROGRAMS[case.program]
        command = program if traits.is_twin and case.scenario == "correct" else [*program, case.scenario]
        env = {**self.env, **traits.env, **case.env}
        trace, log = folder / "trace.cuvet", folder / "log.txt"
        if case.procedure:
            # A program may leave files where it runs.
            return case.procedure(
                Trial(
                    self.cuvet, self.driver, command, folder, lambda it: self._run(["env", "-C", folder, *it], env, log)
                )
            )

        # Only `record` can choose a driver, so with one there is no run without cuvet to compare with.
        plain = None if self.driver else output(self._run(command, env, log))
        recorded = output(self._run(self.cuvet.record(trace, command, self.driver, traits.record_flags), env, log))
        require(recorded or traits.is_twin, "the program printed nothing")
        require(plain in (None, recorded), f"recording changed the output from {plain!r} to {recorded!r}")

        analysis = self._run(self.cuvet.analyze(trace, "--budget", BUDGET), {}, log)
        report = json.loads(output(analysis, statuses=(0, 1)))
        calls = json_lines(output(run(self.cuvet.dump(trace), limit=self._limit())))

        def profile() -> Json:
            chrome_trace = folder / "torch-profiler.json"
            output(self._run([*command, "--profile", chrome_trace], env, log))
            loaded: Json = json.loads(chrome_trace.read_text(errors="replace"))
            return loaded

        def gate(scenario: str) -> Json:
            earlier, baseline = folder / f"{scenario}.cuvet", folder / "baseline.toml"
            output(self._run(self.cuvet.record(earlier, [*program, scenario], self.driver), env, log))
            output(self._run(self.cuvet.check(earlier, baseline, "--update-baseline"), {}, log))
            judged: Json = json.loads(output(self._run(self.cuvet.check(trace, baseline), {}, log), statuses=(1,)))
            return judged

        def step_seconds() -> dict[str, float]:
            ways: dict[str, Command] = {
                "plain": command,
                "cuvet": self.cuvet.record(trace, command, self.driver),
                "profiler": [*command, "--profile", folder / "torch-profiler.json"],
            }
            rounds = [{way: self._time(words, env, log) for way, words in ways.items()} for _ in range(TIMED_ROUNDS)]
            return {way: min(times[way] for times in rounds) for way in ways}

        notes = [check(Evidence(calls, report, profile, gate, step_seconds)) for check in case.checks]
        require(report["complete"], "the trace is incomplete")
        require(report["simulated"] == (self.driver == "sim"), f"the trace has simulated = {report['simulated']}")
        require(
            traits.is_twin or report["summary"]["kernels"], "the trace has no kernel, so its findings prove nothing"
        )
        expected = {case.finding} if case.finding else set()
        messages = "".join(f"\n{finding['rule']}: {finding['message']}" for finding in report["findings"])
        tolerated = rules(report) & traits.tolerated - expected
        found = rules(report) - tolerated
        require(found == expected, f"found {sorted(found)}, expected {sorted(expected)}{messages}")
        notes += [f"also {rule}" for rule in sorted(tolerated)]
        must_fail = bool(expected - WARNING_RULES)
        require(analysis.returncode == must_fail, f"analyze exited with {analysis.returncode}")
        return "; ".join([case.finding or "no finding", *notes])

    def _time(self, command: Command, env: Mapping[str, str], log: Path) -> float:
        finished = self._run(command, env, log)
        output(finished)
        told = re.findall(r"^seconds a step: (.+)$", finished.stderr, re.MULTILINE)
        require(told, "the program did not tell the time of a step")
        return float(told[0])

    def _limit(self) -> float:
        left = self.deadline - time.monotonic()
        if left < 1:
            raise CommandError("the suite's time ran out")
        return min(left, COMMAND_LIMIT_SECONDS)

    def _run(self, command: Command, env: Mapping[str, str], log: Path) -> Finished:
        with log.open("a") as file:
            print("$", shlex.join([*(f"{k}={v}" for k, v in env.items()), *map(str, command)]), file=file, flush=True)
            finished = run(command, env, self._limit())
            print(f"{finished.stdout}{finished.stderr}[exit status {finished.returncode}]\n", file=file)
        return finished
