"""Holds a finding's predicted gain against what its fix saves, both under `--gpu-times`.

A prediction may be off by 3 points or a fifth of the gain.
"""

from checks import require
from trial import Procedure, Trial

# A prediction may be off by 3 points, or by a fifth of the gain.
POINTS, SHARE_OF_GAIN = 0.03, 0.2


def predicts(rule: str, key: str = "gain_share") -> Procedure:
    """For a program that prints the seconds of its faulty loop and of its fixed one, and marks the steps of each."""

    def procedure(trial: Trial) -> str:
        faulty, fixed = map(float, trial.record(["--gpu-times"]).split())
        findings = trial.report("--loop-range", "faulty")["findings"]
        found = [finding["details"] for finding in findings if finding["rule"] == rule]
        require(len(found) == 1 and not found[0]["gain_is_bound"], f"not one {rule} with a prediction: {found}")
        predicted, measured = found[0][key], 1 - fixed / faulty
        seen = f"predicted {predicted:.1%}, measured {measured:.1%}"
        require(abs(predicted - measured) <= max(POINTS, SHARE_OF_GAIN * measured), seen)
        return seen

    return procedure
