"""The settings of a run, whatever its agent. A class's docstring is its heading in --help."""

from functools import partial
from typing import Literal

from memorylab.settings.fields import MAX_EPISODE, Count, Settings, Share, Steps, idle, setting

fixed = partial(setting, fixed=True)


class ScheduleSettings(Settings):
    """the budget and the rollouts"""

    steps: Steps = setting(500_000, "the budget of one L or M, over all parallel environments")
    anneal_steps: Steps = setting(200_000, "steps over which every schedule runs")
    copies: Count = fixed(20, "parallel environments")
    round_length: Count = fixed(5, "rollout length: steps of each environment between updates")

    def progress(self, steps: int) -> float:
        """How far the schedules have come. They count from the run's start, so M continues them."""
        return min(steps / self.anneal_steps, 1)

    def anneal(self, first: float, last: float, steps: int) -> float:
        return first + (last - first) * self.progress(steps)


class InputSettings(Settings):
    """the agent's inputs and actions"""

    window: int = fixed(1, "frame stacking: observations that make one input", ge=1, le=1024)
    window_crosses_episodes: bool = setting(False, "while learning, keep the window on reset")
    last_action: bool = fixed(False, "add the previous action to the input")
    last_reward: bool = fixed(False, "add the previous reward to the input")
    code_flags: bool = fixed(True, "give networks a one-hot flag for each code in a grid")
    action_repeat: int = fixed(1, "task steps for each chosen action", ge=1, le=1000)
    random_starts: int = setting(0, "begin with 0 to n-1 unrecorded steps", ge=0, le=MAX_EPISODE)
    max_episode_steps: int | None = fixed(
        None, "truncate episodes here", playing=True, ge=1, le=MAX_EPISODE
    )

    def unused(self) -> dict[str, str]:
        return super().unused() | idle(
            (self.random_starts == 1, "it would open with 0 to 0 steps", "random_starts"),
            (self.window == 1, "window is 1", "window_crosses_episodes"),
        )

    @property
    def task_step_cap(self) -> int | None:
        """`max_episode_steps` in the task's own steps: it counts actions before `action_repeat`."""
        return self.max_episode_steps and self.max_episode_steps * self.action_repeat


class EvaluationSettings(Settings):
    """evaluation and early stopping"""

    eval_interval: Steps = setting(5000, "steps between evaluations")
    eval_spacing: Share = setting(0, "and at least this share of the steps so far")
    eval_episodes: int = setting(
        200, "episodes in each, unless starts are listed", objective=True, ge=1, le=10_000
    )
    test_episodes: int = setting(
        1000, "episodes behind the verdict", playing=True, ge=1, le=100_000
    )
    stop_when_solved: bool = setting(False, "stop once solved")
    stop_when_flat: bool = setting(False, "stop once the return no longer improves")
    stop_return: float | None = setting(None, "stop at this return or more")
    stop_steps: float | None = setting(None, "stop at this episode length or less", gt=0)
    patience: int = setting(3, "evaluations in a row that a stop needs", ge=2)

    def unused(self) -> dict[str, str]:
        stops = self.stop_when_solved or self.stop_when_flat or self.stop_steps
        never = not stops and self.stop_return is None
        return super().unused() | idle((never, "no rule stops learning early", "patience"))


class LogSettings(Settings):
    """saving and logging"""

    save_seconds: float = setting(10, "time between checkpoints", ge=0)
    log: Literal["bar", "quiet", "interval", "episode"] = setting("bar", "what learning prints")
    log_interval: Steps = setting(10_000, "steps between lines, with log=interval")
    watch: bool = setting(False, "show the first environment in a window while it learns")
    tensorboard: bool = setting(False, "write TensorBoard events into the run's folder")

    def unused(self) -> dict[str, str]:
        return super().unused() | idle(
            (self.log != "interval", f"log is {self.log}", "log_interval")
        )


class RunSettings(LogSettings, EvaluationSettings, InputSettings, ScheduleSettings):
    """What every agent has."""
