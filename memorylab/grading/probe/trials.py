"""Cuts a record's episodes into trials, so that steps count from an event."""

import dataclasses

import numpy as np

from core import take
from memorylab.grading.probe.facts import Fact
from memorylab.grading.probe.recording import MAX_STEPS, Record
from memorylab.settings.errors import Mistake, choose


def aligned(record: Record, event: str) -> Record:
    """An episode begins wherever the fact `event` is true. Steps before one are dropped."""
    table, (given, values) = record.table, record.facts[choose("fact", event, record.facts)]
    if len(table["step"]) < record.lengths.sum():
        raise Mistake("aligning needs every step, and so many do not fit: ask for fewer episodes")
    if values.ndim > 1 or not set(values.tolist()) <= {0, 1} or not values.any():
        raise Mistake(
            f"the fact {event} must be true at the steps to align on, and false elsewhere"
        )
    begins = np.zeros(len(given), bool)
    begins[given] = values

    order = np.lexsort((table["step"], table["episode"]))
    trial = np.cumsum(begins[order]) - 1
    began = order[begins[order]][trial]  # the row of each one's event
    step = table["step"][order] - table["step"][began]
    inside = (
        (trial >= 0) & (table["episode"][began] == table["episode"][order]) & (step < MAX_STEPS)
    )
    by_step = np.lexsort((trial[inside], step[inside]))
    rows, trial, step = (each[inside][by_step] for each in (order, trial, step))

    def of_rows(fact: Fact) -> Fact:
        return Fact(
            fact.given[rows], fact.values[(np.cumsum(fact.given) - 1)[rows[fact.given[rows]]]]
        )

    facts = {name: of_rows(fact) for name, fact in record.facts.items() if fact.given[rows].any()}
    lengths = np.bincount(trial)
    table = take(table, rows) | {"episode": trial, "step": step}
    return dataclasses.replace(
        record, table=table, facts=facts, lengths=lengths, distinct=len(lengths), beliefs={}
    )
