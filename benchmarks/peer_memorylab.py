"""Trains one of our agents, with its defaults, until its first evaluation at a score.

python benchmarks/peer_memorylab.py JOB_AS_JSON
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent))
from memorylab import api
from memorylab.settings import process
from memorylab.training.callbacks import Callback
from memorylab.training.run import Run


class Finish(Callback):
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job

    def on_evaluation(self, run: Run, row: dict[str, Any]) -> None:
        reached = run.steps and row["return"] >= self.job["score"]
        if reached or time.time() >= self.job["deadline"]:
            print(json.dumps({"return": row["return"], "steps": run.steps}))
            sys.exit()


def main(job: dict[str, Any]) -> None:
    process.claim()  # as our commands do
    task, episodes = job["id"] or job["task"], job["episodes"]
    given = {"steps": 10**8, "eval_episodes": episodes, "eval_interval": job["interval"]}
    api.train(job["agent"], task, seed=job["seed"], callbacks=[Finish(job)], **given)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
