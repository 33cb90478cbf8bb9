"""The questions that only a GPU can settle, and the procedures that answer them.

A procedure looks at nothing but its own question, so that a false alarm or an incomplete trace hides no answer.

An answer is `Yes`, `No`, or `Not shown` if the case did not get that far. It is yes on these terms:

- Does the runtime initialize when the resolver hands it wrappers? The program resolves through the shim and then runs.
- Do all launches, copies and allocations go through the public functions? The counts and bytes equal the known figures
  of an nvcc program, and the launches and host copies equal torch.profiler's for PyTorch (with cuBLAS, cuDNN and
  graphs), CuPy and Triton.
- Does the runtime load modules through `cuLibraryLoadData`? The trace shows that call, with lazy and with eager
  loading.
- Are names and parameters known for lazily loaded kernels, and during capture? The first launch of a kernel with no PTX
  has its exact name and bytes, also in a capture. Each PyTorch launch has a name and a known layout, which may be
  empty.
- Does `cuMemGetAddressRange` give unrounded sizes? Plain and stream-ordered allocations of five odd sizes come back
  exact. The row also says whether a copy of one byte too many succeeds.
- Is a `CUfunction` refused on its own stream while another context is current? The launch returns an error.

The last two run without cuvet, and pass with either answer.
"""

import json
from collections.abc import Callable, Mapping

from checks import Check, MismatchError, require
from cuvet_cli import CommandError, OutOfTimeError, launches
from trial import Procedure, Trial

QUESTIONS = {
    1: "Does the runtime initialize when the resolver hands it wrappers?",
    2: "Do all launches, copies and allocations go through the public functions?",
    3: "Does the runtime load modules through cuLibraryLoadData?",
    4: "Are names and parameters known for lazily loaded kernels, and during capture?",
    5: "Does cuMemGetAddressRange give unrounded sizes?",
    6: "Is a CUfunction refused on its own stream while another context is current?",
}

# A row that starts with neither has not got as far as its question.
YES, NO = "yes: ", "no: "


def answer(details: Mapping[str, str]) -> str:
    """What the rows of one question say together, from each row's detail by its name."""
    said: dict[str, list[str]] = {"No": [], "Yes": [], "Not shown": []}
    for name, detail in details.items():
        said["No" if detail.startswith(NO) else "Yes" if detail.startswith(YES) else "Not shown"].append(name)
    return " ".join(f"{word} by {', '.join(names)}." for word, names in said.items() if names)


def recording_works(trial: Trial) -> str:
    """The least that the other cases of a program need."""
    require(trial.record_unchanged(), "the program printed nothing")
    recorded = launches(trial.evidence().calls())
    require(recorded, "the trace has no launch")
    return f"the output is unchanged, and the trace has {len(recorded)} launches"


def _yes_unless_it_fails(work: Callable[[], str]) -> str:
    try:
        return YES + work()
    except MismatchError as error:
        raise MismatchError(f"{NO}{error}") from None


def asks(check: Check) -> Procedure:
    """For a question to which cuvet needs a yes."""

    def procedure(trial: Trial) -> str:
        trial.record()
        return _yes_unless_it_fails(lambda: check(trial.evidence()))

    return procedure


def asks_if_it_runs(check: Check) -> Procedure:
    """As `asks`, but a program that fails only under cuvet is a no too."""

    def procedure(trial: Trial) -> str:
        trial.plain()
        try:
            trial.record()
        except OutOfTimeError:
            raise
        except CommandError as error:
            raise MismatchError(f"{NO}the program runs only without cuvet: {error}") from None
        return _yes_unless_it_fails(lambda: check(trial.evidence()))

    return procedure


# These two ask the driver alone, and either answer passes.


def sizes_are_unrounded(trial: Trial) -> str:
    seen = json.loads(trial.plain())
    rounded = [f"{it['kind']} {it['asked']} as {it['given']}" for it in seen if it["given"] not in (it["asked"], None)]
    exact = [it for it in seen if it["given"] == it["asked"]]
    require(rounded or exact, "the driver gave no size")
    accepted = sum(it["overrun"] == 0 for it in seen)
    overruns = f"{accepted} of {len(seen)} copies of one byte too many succeed"
    return f"{NO}{', '.join(rounded)}; {overruns}" if rounded else f"{YES}{len(exact)} odd sizes are exact; {overruns}"


def function_is_refused(trial: Trial) -> str:
    seen = json.loads(trial.plain())
    if seen["launch"]:
        return f"{YES}the launch returns {seen['launch']}"
    return f"{NO}the launch succeeds, and the kernel {'runs' if seen['count'] else 'does not run'}"
