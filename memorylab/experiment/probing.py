"""P: looks inside the memory of a run's agent."""

from memorylab.settings.errors import Mistake
from memorylab.show.display import Display
from memorylab.tasks.names import Given, names_of
from memorylab.tasks.problem import FactFunction
from memorylab.training.run import Run

MIN_EPISODES = 50
DEFAULT_EPISODES = 2000
STEP_BUDGET = {True: 400_000, False: 60_000}  # in a world, and in a Gymnasium task
MAX_ACTIVATIONS = 100_000_000  # steps times the memory's size


def probe(
    run: Run,
    episodes: int | None,
    seed: int,
    names: Given = None,
    facts: FactFunction | None = None,
    align: str | None = None,
    shown: bool = False,
) -> Display:
    problem, agent = run.problem, run.agent
    if not agent.memory_size:
        which = "--set memory=gru" if hasattr(run.settings, "memory") else "gru or lstm"
        raise Mistake(f"{run.names.agent} has no memory to probe here: learn with {which}")
    named = names_of(problem, names)
    least = 1 if align else MIN_EPISODES  # one episode may have many trials
    if episodes is not None and not least <= episodes <= 10_000:
        raise Mistake(f"a probe takes {least} to 10,000 episodes, not {episodes:,}")
    from memorylab.grading import probe  # scikit-learn is slow to import
    from memorylab.show import probing

    # A trained agent's episodes may be far longer than a random policy's.
    length = max(problem.episode_length, run.episode_length)
    steps = min(STEP_BUDGET[bool(problem.env)], MAX_ACTIVATIONS / agent.memory_size)
    episodes = episodes or int(min(max(steps / length, 2 * least), DEFAULT_EPISODES))
    first_weights = run.new_agent().get_weights()
    untrained = run.agent_with(first_weights | {"needs_rewards": agent.needs_rewards})
    found = probe.probe(problem, agent, untrained, episodes, seed, facts, align)
    return probing.display(run, found, named, shown)
