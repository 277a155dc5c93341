"""D on trained agents: the size of each machine, what it earns, and how long it takes."""

from measuring import FIRST_SEED, HERE, Rows, sim
from noisy import file_of


def machines() -> Rows:
    yield "run", "states", "rules", "machine", "agent", "exact", "s"
    ours = ["corridor gru L8g56", "swamptour gru Tmaze_both", "recall gru chain1000"]
    ours += ["pomdp gru crying_baby", "corridor gru L8g34567", "pomdp gru tiger", "quiz gru lag"]
    runs = dict.fromkeys(ours, "")
    runs |= {f"pomdp gru {file_of(name)}": "" for name in ("tiger.95", "4x3.95", "cheese.95")}
    runs |= {"gym gru wide_tasks:Inventory-v0": "--set gamma=0.9 --steps 250000"}
    for line, options in (runs | {"swamptour gru ruin_2swamp": ""}).items():
        sim(f"{line} L --seed {FIRST_SEED} {options}", PYTHONPATH=HERE)
        found = sim(f"{line} D", PYTHONPATH=HERE)
        returns = (f"{found[key]:.3f}" for key in ("return", "agent_return"))
        name, exact = line.split()[-1].rpartition("/")[2], "yes" if found["exact"] else "no"
        yield f"`{name}`", found["states"], found["rules"], *returns, exact, f"{found['wall']:.1f}"
