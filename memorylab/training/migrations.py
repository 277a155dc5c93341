"""Migrates a checkpoint from an earlier format to the current one. See docs/format.md."""

import numpy as np

from core import Saved
from memorylab.acting.contests import RewardContest
from memorylab.training.coverage import Coverage


def from_format_1(saved: Saved) -> None:
    saved |= {"changes": [], "identity": {}, "returns_seen": []}
    # Settings added since get the values that reproduce the old behaviour.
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
        if row["steps"] == 0 and row["solved"]:  # solved by accident, before any training
            row["solved"] = False
    if rollout := (saved.get("play") or {}).get("rollout"):
        age = rollout["age"]
        kept = (age > 0) & (age % settings.get("sequence_length", 2**31) == 0)
        rollout["kept"], rollout["memory"] = rollout["memory"][kept], rollout.pop("next_memory")


def from_format_2(saved: Saved) -> None:
    settings = saved["settings"]
    settings |= {"eval_spacing": 0.0, "code_flags": False}
    if "layers" in saved["weights"]:
        settings |= {"trace_slack": 0.0, "exploring_contest": False, "ending_weight": 1}
    if "leader" not in saved["weights"]:
        return
    # auto had fewer memories, one last layer for all heads, and two kinds of exploring.
    settings |= {"count_units": 0, "action_notes": 0, "input_shortcut": False, "far_layers": []}
    settings |= {"trace_slack": 1e9, "usual_length": 1, "leading_head": None}
    for holder in filter(None, (saved, saved["best"])):
        holder["weights"]["exploring"] = int(holder["weights"].pop("holds"))
    if learning := saved.get("learning"):
        most = learning["largest_reward"] * learning["longest"]
        learning |= {"at_stake": np.zeros(settings["copies"]), "most_at_stake": most}
        learning["has_leader"] = bool(saved["returns_seen"])
    if explorer := (saved.get("play") or {}).get("explorer"):
        explorer["kinds"] = np.pad(explorer["kinds"], ((0, 0), (0, 1)))
        explorer["kind"] = saved["weights"]["exploring"]
        explorer["shares"] = settings["epsilon_spread"] ** np.linspace(0, 1, settings["copies"])


def from_format_3(saved: Saved) -> None:
    saved["spaces"] |= {"ranges": None, "bins": 0}


def from_format_4(saved: Saved) -> None:
    saved |= {"ended": None, "handed_over": None}
    if saved["best"]:
        saved["best"]["standard_error"] = None
    if ranges := saved["spaces"]["ranges"]:
        # Unbounded ranges are now derived differently, which changes the actions in this hash.
        ranges["unbounded"] |= max(ranges["high"]) >= 2**15 - 1 or min(ranges["low"]) <= -(2**15)
        for name in [name for name in saved["identity"] if name.startswith("observations and")]:
            if ranges["unbounded"]:
                del saved["identity"][name]
    saved["origins"] = {}
    learning, play = saved.get("learning") or {}, saved.get("play") or {}
    if play:
        play["coverage"] = Coverage().get_state()
    rollout = play.get("rollout") or {}
    if rollout:
        rollout["extras"] = {"memory": rollout["memory"]} if saved["agent"] == "sarsanet" else {}
    if replay := learning.get("replay"):
        replay["columns"] = columns = replay.pop("tape")
        columns["acted"], columns["in_loss"] = columns.pop("moved"), columns.pop("taught")
        optimizer = learning["optimizer"]
        groups = {"own": "actor", "other": "critics"}
        learning["pending"] = None
        learning["optimizer"] = {groups.get(key, key): value for key, value in optimizer.items()}
    if "spread" in learning:  # cem, whose explorer held the population
        learning["std"] = learning.pop("spread")
        size, explorer = len(learning["std"]), play.get("explorer", {})
        learning["earned"] = explorer.pop("earned", np.zeros(saved["settings"]["copies"]))
        learning["played"] = explorer.pop("played", np.zeros((0, size), np.float32))
        learning["returns"] = explorer.pop("returns", np.zeros(0))
        if rollout:
            rollout["extras"] = {"weights": explorer["playing"]}


def from_format_5(saved: Saved) -> None:
    settings, play = saved["settings"], saved.get("play")
    saved["spaces"] |= {"images": [], "in_bytes": []}
    settings["last_reward"] = False
    explorer, nobody = play["explorer"] if play else {}, np.zeros(settings["copies"], bool)
    explorer["is_curious"] = nobody
    if "leader" in saved["weights"]:
        settings |= {"short_gamma": 0.8, "far_reads_all": False}
        explorer |= {"plateau": {}, "rewards": RewardContest(len(nobody)).get_state()}
        saved.get("learning", {})["is_stuck"] = False


def from_format_6(saved: Saved) -> None:
    if "leader" in saved["weights"]:
        saved["settings"] |= {"count_gate": False, "shared_scorer": False, "far_reads_near": False}
        if learning := saved.get("learning"):
            learning["first_leader"] = 0 if learning.pop("has_leader") else None


# Each migrates to the next format.
IN_ORDER = from_format_1, from_format_2, from_format_3, from_format_4, from_format_5, from_format_6
MIGRATIONS = dict(enumerate(IN_ORDER, 1))
FORMAT = len(MIGRATIONS) + 1


def upgrade(saved: Saved) -> Saved:
    for version in range(saved["format"], FORMAT):
        MIGRATIONS[version](saved)
    return saved | {"format": FORMAT}
