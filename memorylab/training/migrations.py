"""Brings a checkpoint of an earlier format up to the present one. docs/format.md has both."""

from core import Saved


def from_format_1(saved: Saved) -> None:
    saved |= {"changes": [], "identity": {}, "returns_seen": []}
    # Settings that came later get the values under which the run was played.
    settings = saved["settings"]
    settings |= {"rare_inputs": True, "stop_when_flat": False}
    if "memory_units" in settings:
        settings["short_memories"] = 0.0
    if saved["weights"].keys() == {"inputs", "q"}:
        settings["initial_q"] = 0.0
    for holder in filter(None, (saved, saved["best"])):
        if "layers" in holder["weights"]:
            holder["weights"]["updates"] = int(holder["steps"] > settings["warmup"])
    for row in saved["history"]:
        if row["steps"] == 0 and row["solved"]:  # by luck, before anything was learned
            row["solved"] = False
    if rollout := (saved.get("play") or {}).get("rollout"):
        age = rollout["age"]
        kept = (age > 0) & (age % settings.get("sequence_length", 2**31) == 0)
        rollout["kept"], rollout["memory"] = rollout["memory"][kept], rollout.pop("next_memory")


STEPS = {1: from_format_1}  # each leads to the next format
FORMAT = len(STEPS) + 1


def upgrade(saved: Saved) -> Saved:
    for version in range(saved["format"], FORMAT):
        STEPS[version](saved)
    return saved | {"format": FORMAT}
