"""The wide suite: plain `auto L` on many kinds of task, scored by the saved agent's fresh play."""

import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import NormalDist, mean
from typing import Any, NamedTuple

import gymnasium
from measuring import HERE, Result, Rows, resumable, sim, span

sys.path.append(str(HERE.parent))
import memorylab

SEEDS = 1001, 1002, 1003  # auto was not tuned on these
EPISODES, STEPS, CAP = 500, 30_000, 5000  # scoring ends at the first limit; and an episode's
Episode = list[tuple[float, dict[str, Any]]]  # each step's reward and info


def total(episode: Episode) -> float:
    return sum(reward for reward, _ in episode)


def success(episode: Episode) -> float:
    return episode[-1][0] > 0


def accuracy(episode: Episode) -> float:
    return mean(float(info["performance"]) for _, info in episode if info["new_trial"])


def near_ideal(differences: tuple[float, ...], noise: float) -> float:
    """5 points under an observer that takes the sign of a noisy difference, one of these."""
    return mean(NormalDist().cdf(difference / noise) for difference in differences) - 0.05


class Task(NamedTuple):
    id: str  # without its -v0
    goal: float
    score: Callable[[Episode], float] = total
    of_player: bool = False  # the goal is a share of what its hand-written player gets

    @property
    def name(self) -> str:
        return self.id if "-v" in self.id else f"{self.id}-v0"


def trials(name: str, goal: float = 0.95) -> Task:
    return Task(f"neurogym:{name}", goal, accuracy)


# NeuroGym adds noise of 0.1 to each channel at each step. The ideal observer averages all of them.
KINDS = {
    "first tasks": [
        Task("LunarLander-v3", 200),
        Task("CartPole-v1", 475),
        Task("Acrobot-v1", -100),
        Task("MountainCar-v0", -110),
    ],
    "a far reward": [
        Task("minigrid:MiniGrid-DoorKey-8x8", 0.95, success),
        Task("minigrid:MiniGrid-MultiRoom-N4-S5", 0.9, success),
        Task("minigrid:MiniGrid-KeyCorridorS3R3", 0.9, success),
    ],
    "a hidden prize": [Task("wide_tasks:CodeLock", 1), Task("wide_public:DeepSea30", 0.98)],
    "costly information": [Task("wide_tasks:RockSample", 0.85, of_player=True)],
    "the reward is the cue": [Task("wide_tasks:Bandit", 17), Task("wide_public:TwoStep", 65)],
    "paid much later": [Task("wide_tasks:LateLookup", 0.9), Task("wide_tasks:LateCount", 0.9)],
    "a large late prize": [
        Task("wide_tasks:Savings", 0.97, of_player=True),
        Task("wide_tasks:Harvest", 0.97, of_player=True),
        Task("wide_public:Umbrella100", 0.97, success),
        Task("wide_public:DiscountingChain", 1.09),
    ],
    "trials in a row": [
        trials("DelayMatchSample"),
        trials("ContextDecisionMaking", near_ideal((0.05, 0.15, 0.5), 0.1 * (2 / 7) ** 0.5)),
        trials("PerceptualDecisionMaking", near_ideal((0, 0.064, 0.128, 0.256, 0.512), 0.1**1.5)),
        trials("DelayComparison", near_ideal((1 / 6,), 0.1 * (2 / 5) ** 0.5)),
        trials("DelayMatchCategory", 0.45),  # as registered, its two channels hide the category
        trials("DelayPairedAssociation"),
        trials("GoNogo"),
        trials("MultiSensoryIntegration", near_ideal((0.05, 0.15, 0.5), 0.1 * (4 / 7) ** 0.5)),
    ],
    "operations": [Task("wide_tasks:Inventory", -590)],
    "pixels": [
        Task("wide_tasks:SameShape", 0.95),
        Task("wide_public:MemoryS7Pixels", 0.95, success),
        Task("wide_public:Breakout", 20),
    ],
}


def episodes(env: Any, begin: Callable[[Any], Any]) -> Iterator[Episode]:
    """`begin(observation)` gives a player, as in wide_tasks.py."""
    steps = 0
    for seed in range(10**6, 10**6 + EPISODES):
        player, episode = begin(env.reset(seed=seed)[0]), Episode()
        action = next(player)
        while True:
            seen, reward, terminated, truncated, info = env.step(action)
            episode.append((float(reward), info))
            if terminated or truncated or len(episode) == CAP:
                break
            action = player.send((seen, reward))
        yield episode
        if (steps := steps + len(episode)) >= STEPS:
            return


def learn_and_score(task: Task, seed: int) -> Result:
    folder = Path(f"{task.name.rpartition(':')[2]}-{seed}")
    run = sim(f"gym auto {task.name} L --seed {seed} --dir {folder}", PYTHONPATH=HERE)
    policy = memorylab.load(run["run"])
    shutil.rmtree(folder)  # its replay is large

    def agent(seen: Any) -> Any:
        policy.reset()
        reward = 0
        while True:
            seen, reward = yield policy.act(seen, reward=reward)

    env: Any = gymnasium.make(task.name, disable_env_checker=True)
    mark = mean(map(task.score, episodes(env, env.unwrapped.player))) if task.of_player else 1
    return run | {"score": mean(map(task.score, episodes(env, agent))), "goal": task.goal * mark}


def wide() -> Rows:
    yield "kind", "task", "goal", "scores", "reached", "million steps", "s", "MB"
    tasks = [(kind, task) for kind, some in KINDS.items() for task in some]
    found = resumable(learn_and_score, [(task, seed) for seed in SEEDS for _, task in tasks])
    for number, (kind, task) in enumerate(tasks):
        runs = found[number :: len(tasks)]
        yield (
            kind,
            task.name.rpartition(":")[2],
            f"{runs[0]['goal']:.3g}",
            ", ".join(f"{run['score']:.3g}" for run in runs),
            f"{sum(run['score'] >= run['goal'] for run in runs)}/{len(runs)}",
            span([run["steps"] / 1e6 for run in runs], ".2f"),
            *(span([run[key] for run in runs], ".0f") for key in ("wall", "MB")),
        )
