"""D: a run's agent as a finite-state machine, graded, drawn and written as machine.py."""

import textwrap

from threadpoolctl import threadpool_limits

from memorylab import machines
from memorylab.grading import grade as grading
from memorylab.machines import meanings
from memorylab.machines.rules import MachineAgent, size_of
from memorylab.settings.errors import Mistake
from memorylab.show import canvas, machine_drawing, machine_text, verdict
from memorylab.show.display import Display, columns
from memorylab.tasks.names import Given, Name, names_of
from memorylab.tasks.problem import EvalSet, FactFunction
from memorylab.training.run import Run

MAX_NUMBERS, MAX_ACTIONS = 1024, 256


def check(run: Run) -> None:
    spaces = run.problem.spaces
    if spaces.ranges:
        raise Mistake("a state machine needs discrete actions: for this agent, use X --onnx")
    if len(spaces.levels) > MAX_NUMBERS or spaces.actions > MAX_ACTIONS:
        raise Mistake(
            f"this task has {len(spaces.levels):,} numbers in an observation and "
            f"{spaces.actions:,} actions; D's limits are {MAX_NUMBERS:,} and {MAX_ACTIONS}: "
            "use X --onnx"
        )


def counted(n: int, noun: str) -> str:
    return f"{n} {noun}{'s' * (n != 1)}"


def distill(
    run: Run, seed: int, names: Given = None, facts: FactFunction | None = None, shown: bool = False
) -> Display:
    check(run)
    problem, agent = run.problem, run.agent
    named = names_of(problem, names) + [Name("reward")] * agent.needs_rewards
    with threadpool_limits(1):
        search = machines.Search(problem, agent, run.episode_length, seed)
        best = search.run()
        player = MachineAgent(best.machine, agent)
        agreement = search.agreement(best.machine)
        usage = meanings.watch(problem, player, run.episode_length, seed, facts)
        test = EvalSet(run.settings.test_episodes, "test", seed)
        grade = grading.grade(problem, player, run.steps, test, run.returns_seen)
        teacher = (
            search.goal
            if test == search.eval_set
            else search.measure(agent, test, run.returns_seen)
        )

    number, (states, rules) = verdict.format_for(grade), size_of(best.machine)
    table = [
        ["  machine", f"{number(grade.earned)} ({verdict.basis_of(grade.played, number)})"],
        ["  agent", f"{number(teacher.mean)} ({verdict.basis_of(teacher, number)})"],
    ]
    if grade.optimum:
        table.append(["  optimum", "at most " * grade.bound + number(grade.optimum.earned)])
    if grade.solved is not None:
        table.append(["  solved", "yes" if grade.solved else "no"])
    table.append(["  actions", f"the agent's own, at {agreement:.1%} of the machine's steps"])
    size = f"{counted(states, 'state')} and {counted(rules, 'rule')}"
    worded = machine_text.Worded(best.machine, usage, named, problem.action_names)
    parts = [f"{run.title}, as a machine of {size}", "\n".join(worded.lines()), columns(table)]
    earns = f"It earns {number(grade.earned)}, and the agent {number(teacher.mean)}."
    curve = search.curve()
    with canvas.styled():
        title = f"{run.names.agent} on {run.label}, as {counted(states, 'state')}\n{earns}"
        figures = {"machine": machine_drawing.diagram(worded, title, shown)}
        if not best.does_as_well:
            figures["machine_sizes"] = machine_drawing.returns(
                curve, search.goal.mean, run.title, shown
            )
    if not best.does_as_well:
        shortfall = (
            "No small machine that was found does as well as the agent, which earned "
            f"{number(search.goal.mean)} on the episodes that chose this one. There, the best were:"
        )
        sizes = [["  states", *map(str, curve)], ["  return", *map(number, curve.values())]]
        parts.append(f"{textwrap.fill(shortfall, 100)}\n{columns(sizes)}")
    about = [f"From {run.title}.", earns]
    if (repeat := run.settings.action_repeat) > 1:
        about.append(f"Take each action {repeat} times.")
    source = machine_text.source(
        worded, problem.spaces, about, agent.needs_rewards, problem.has_masks
    )
    values = {
        "states": states,
        "rules": rules,
        "return": grade.earned,
        "agent_return": teacher.mean,
        "optimal_return": grade.optimum and grading.significant(grade.optimum.earned),
        "solved": grade.solved,
        "exact": grade.played.exact,
        "agreement": agreement,
        "does_as_well": best.does_as_well,
        "returns_by_states": {str(n): earned for n, earned in curve.items()},
    }
    return Display("\n\n".join(parts), figures, {"machine.py": source.encode()}, **values)
