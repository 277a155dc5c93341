"""Trains one Stable-Baselines3 agent until its first evaluation at a score.

    python benchmarks/peers.py dqn|ppo GYMNASIUM_ID SCORE SEED SECONDS

It prints one JSON object. A single evaluation is enough here, while ours must pass three.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

sys.path.insert(0, str(Path(__file__).parent.parent))

ZOO_CARTPOLE: dict[str, Any] = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16 * 50_000 / 10**7,  # the Zoo's 8,000 steps, whatever the budget
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}


def recurrent_ppo(task: str, seed: int) -> RecurrentPPO:
    """Sized like our networks, since the default LSTM of 256 units is slower on these tasks."""
    return RecurrentPPO(
        "MlpLstmPolicy",
        make_vec_env(task, n_envs=16, seed=seed),
        n_steps=128,
        batch_size=512,
        n_epochs=4,
        learning_rate=2e-3,
        ent_coef=0.01,
        gamma=0.99 if "chain" in task else 0.95,
        policy_kwargs={"lstm_hidden_size": 64, "net_arch": [64]},
        seed=seed,
        device="cpu",
    )


def main(method: str, task: str, score: float, seed: int, seconds: float) -> None:
    began = time.perf_counter()
    torch.set_num_threads(1)
    model: Any = (
        DQN("MlpPolicy", make_vec_env(task, seed=seed), seed=seed, device="cpu", **ZOO_CARTPOLE)
        if method == "dqn"
        else recurrent_ppo(task, seed)
    )
    episodes, interval = (200, 50_000) if "ruin" in task else (10 if method == "dqn" else 30, 5000)
    exam, result = make_vec_env(task, n_envs=10, seed=seed + 10**6), {"return": -1e9, "steps": 0}

    def keep_going(*_: Any) -> bool:
        if model.num_timesteps >= result["steps"] + interval:
            earned: Any = evaluate_policy(model, exam, episodes)[0]
            result.update(
                {"return": max(result["return"], float(earned)), "steps": model.num_timesteps}
            )
        return result["return"] < score and time.perf_counter() - began < seconds

    model.learn(10**7, callback=keep_going)
    print(json.dumps(result))


if __name__ == "__main__":
    method, task, score, seed, seconds = sys.argv[1:]
    main(method, task, float(score), int(seed), float(seconds))
