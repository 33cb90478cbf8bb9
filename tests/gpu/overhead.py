"""What recording adds to a step of a launch-bound program.

Two processes of one Python program can differ by as much as the target, and a machine drifts. So several processes of
each way are alive at once and take short turns, one at a time, and the result has a margin from their spread.

It keeps 17 processes alive: eight plain, eight under `cuvet record` with its default settings, and one under
torch.profiler. One at a time and in shuffled order, each takes twelve turns of 100 steps, and its median turn counts.
The row gives what each tool adds to a step, and for cuvet a 95% margin from the spread between processes. It passes if
the whole margin is at most 2%, fails if all of it is above, and is `MISSING` in between. It also fails if the host
waits for the device for over 5% of a turn. Start-up and the packing of the trace are not timed.
"""

import contextlib
import json
import math
import random
import statistics
from collections.abc import Mapping, Sequence

from checks import MissingError, all_hold, has_evidence, judge_findings, require
from cuvet_cli import Command, Process
from trial import Procedure, Trial

PROCESSES, TURNS = 8, 12
# Student's t for 95%, with the fewest degrees of freedom that two groups of that size can have.
CONFIDENCE_FACTOR = 2.36
MOST_WAITING = 0.05


def judge(seconds: Mapping[str, Sequence[float]], percent: float) -> str:
    """Takes each process's time for a step, by way. It passes or fails only if the whole margin does."""
    plain, cuvet, profiler = (statistics.mean(seconds[way]) for way in ("plain", "cuvet", "profiler"))
    error = math.sqrt(sum(statistics.variance(seconds[way]) / len(seconds[way]) for way in ("plain", "cuvet")))
    added, margin = 100 * (cuvet / plain - 1), 100 * CONFIDENCE_FACTOR * error / plain
    seen = (
        f"a step takes {plain * 1e6:.0f} us; cuvet adds {added:.1f}% +- {margin:.1f}, "
        f"torch.profiler {100 * (profiler / plain - 1):.1f}%"
    )
    require(added - margin <= percent, f"{seen}; cuvet may add {percent}%")
    if added + margin > percent:
        raise MissingError(f"{seen}; too close to {percent}% to tell")
    return seen


def _turn(process: Process) -> tuple[float, float]:
    """The seconds that a step took, and the share of them that the host waited for the device."""
    assert process.stdin and process.stdout
    with contextlib.suppress(BrokenPipeError):
        print(file=process.stdin, flush=True)
    told = process.stdout.readline()
    require(len(told.split()) == 2, f"a process told {told!r} for its turn: see the log")
    seconds, waiting = map(float, told.split())
    return seconds, waiting


def slows_by_at_most(percent: float) -> Procedure:
    """For a scenario that uses `scenario.take_turns`."""

    def procedure(trial: Trial) -> str:
        require(not trial.driver, "a run without cuvet needs the system's driver")
        traces = [trial.trace, *(trial.folder / f"trace-{number}.cuvet" for number in range(1, PROCESSES))]
        ways: list[tuple[str, Command]] = [("profiler", [*trial.command, "--profile", trial.folder / "unused.json"])]
        for trace in traces:
            ways += [("plain", trial.command), ("cuvet", trial.cuvet.record(trace, trial.command))]
        with contextlib.ExitStack() as stack:
            processes = [stack.enter_context(trial.start(command)) for _, command in ways]
            # Once each has had a turn, all have started and are warm.
            for process in processes:
                _turn(process)
            turns: dict[Process, list[tuple[float, float]]] = {process: [] for process in processes}
            order = random.Random(0)
            for _ in range(TURNS):
                for process in order.sample(processes, len(processes)):
                    turns[process].append(_turn(process))
            # The profiler is killed instead, since it would take minutes to write what it has.
            for process in processes[1:]:
                process.communicate()
                require(process.returncode == 0, f"a process exited with {process.returncode}: see the log")

        for trace in traces[1:]:
            trace.unlink()
        seconds: dict[str, list[float]] = {way: [] for way, _ in ways}
        for (way, _), process in zip(ways, processes, strict=True):
            seconds[way].append(statistics.median(step for step, _ in turns[process]))
        (trial.folder / "seconds.json").write_text(json.dumps(seconds))
        waiting = statistics.median(share for each in turns.values() for _, share in each)
        require(waiting <= MOST_WAITING, f"the program is not launch-bound: it waits {waiting:.0%} of its time")
        report = trial.report()
        return all_hold(
            lambda: judge(seconds, percent), lambda: judge_findings(report, set()), lambda: has_evidence(report)
        )

    return procedure
