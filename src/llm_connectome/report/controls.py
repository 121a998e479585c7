"""Whether a finding is learned, judged by the same rule on the run's two twins."""

from typing import Literal, NamedTuple

from llm_connectome.report.claims import Claim
from llm_connectome.report.rules import Finding
from llm_connectome.report.runs import RunResults
from llm_connectome.schema.comparison import TWINS

Control = Literal["learned", "generic", "fragile", "not found", "undecided", "not tested"]
_MEANINGS: dict[Control, str] = {
    "learned": "It holds with another seed, and not in an untrained model.",
    "generic": "It holds in an untrained model too, so it says nothing of what this one has learned.",
    "fragile": "It holds with one dictionary and not with another, on the same model and text.",
    "not found": "Nor does it hold with another seed.",
    "undecided": "A twin has too little data to tell.",
}


class Controlled(NamedTuple):
    control: Control
    meaning: str
    twins: dict[str, Finding]


def untested(run: RunResults) -> str:
    return f"It has not been tested against an untrained model. “connectome control {run.name}” does that."


def controlled(claim: Claim, run: RunResults) -> Controlled:
    if not (twins := run.twins):
        return Controlled("not tested", untested(run), {})
    found = {kind: claim.judge(twins[kind]) for kind in TWINS}
    shows = {"holds": True, "does not hold": False}
    own, reseeded, untrained = (shows.get(one.verdict) for one in (claim.judge(run), *found.values()))
    control: Control
    if reseeded is None:
        control = "undecided"
    elif not reseeded:
        control = "fragile" if own else "not found"
    elif own is False and run.trained_alike:
        control = "fragile"
    else:
        control = "undecided" if untrained is None else "generic" if untrained else "learned"
    meaning = _MEANINGS[control] + " It does hold in an untrained model." * (control != "generic" and bool(untrained))
    return Controlled(control, meaning, found)
