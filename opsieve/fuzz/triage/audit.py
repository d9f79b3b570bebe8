"""Finds the calls that did better when a finding was accepted than they do now."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from opsieve.case import Case
from opsieve.case.dtypes import FLOAT64, Array, cast
from opsieve.corpus.causes import Severity
from opsieve.corpus.entry import Survey
from opsieve.fuzz.triage.causes import Known, Symptom
from opsieve.fuzz.triage.diagnosis.diagnoser import Diagnoser, Diagnosis
from opsieve.fuzz.triage.reported import Reported
from opsieve.fuzz.triage.survey import Mark, Surveyed
from opsieve.reference.edits import data_storages


def is_comparable(taken: Surveyed, survey: Survey) -> bool:
    """Whether both are of the same calls."""
    return taken.stream.size == survey.size and taken.digest(len(survey.marks)) == survey.digest


def outdated(reported: Reported) -> str:
    return (
        f"{reported.stored.id} was accepted with a survey of other calls than this opsieve draws for the kernel's "
        f"declaration; to renew it, accept the case again with --backend {reported.backend}"
    )


def in_survey(taken: Surveyed, accepted: Sequence[Survey]) -> list[Symptom]:
    """The failures that are worse than in each of these surveys of the same calls."""
    before = [[Mark.read(mark) for mark in survey.marks] for survey in accepted]
    now = [Mark.read(mark) for mark in taken.marks]

    def is_worse(index: int) -> bool:
        earlier = [marks[index] for marks in before if index < len(marks)]
        return bool(earlier) and all(now[index].is_worse_than(mark) for mark in earlier)

    worse = [Symptom(each.case, each.failure, is_regression=True) for each in taken.failures if is_worse(each.index)]
    # Another processor rounds other calls badly. Then about as many get better as get worse, and the fault is the same.
    pairs = (pair for marks in before[:1] for pair in zip(marks, now, strict=False))
    better = sum(old.severity == Severity.INEXACT and old.is_worse_than(new) for old, new in pairs)
    is_shuffled = sum(symptom.severity == Severity.INEXACT for symptom in worse) <= 2 * better
    return [symptom for symptom in worse if symptom.severity > Severity.INEXACT or not is_shuffled]


def in_variations(diagnoser: Diagnoser, known: Known, reported: Reported, others: Sequence[Known]) -> Iterator[Symptom]:
    """The variations of an accepted case that passed and now fail, unless another accepted cause explains them."""
    if not known.facts.passes:
        return
    _, probes = diagnoser.ablate(Diagnosis(reported.stored.entry.case, reported.failure, known.cause, True))
    for variation, probe in probes.items():
        if probe and variation in known.facts.passes:
            symptom = replace(probe, is_regression=True)
            # Another processor may round this one call badly. Only a survey can tell that from a regression.
            if symptom.severity > Severity.INEXACT and not any(other.explains(symptom) for other in others):
                yield symptom


def accepted_ground(regression: Symptom, accepted: Sequence[Known]) -> Callable[[Symptom], bool]:
    """Tells the failures that may have been there all along, which minimizing a regression must not slide into.

    Where an accepted fault depends on values, a part of the regression's own values is taken to have passed too.
    """
    own = _values(regression.case)

    def is_old(symptom: Symptom) -> bool:
        explaining = [known for known in accepted if known.explains(symptom)]
        if any(known.facts.any_values for known in explaining):
            return True
        return bool(explaining) and not np.isin(_values(symptom.case), own).all()

    return is_old


@np.errstate(all="ignore")
def _values(case: Case) -> Array:
    """As bits, so that NaN equals itself."""
    return np.concatenate([[], *(cast(storage.sample, FLOAT64) for storage in data_storages(case))]).view(np.int64)
