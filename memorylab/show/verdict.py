"""A grade as text for a student, and as JSON for a script. It claims only what is known."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from core import Env
from memorylab.acting import policies
from memorylab.grading import memoryless, objective
from memorylab.grading.grade import SOLVED_SHARE, Grade, significant
from memorylab.grading.measuring import Measurement
from memorylab.settings import config
from memorylab.tasks.ranges import DEFAULT_BOUND
from memorylab.training import stopping
from memorylab.training.run import Run

Lines = dict[str, str]
Format = Callable[[float], str]
ENDINGS = {
    "budget": "at its budget of steps",
    "stop_when_solved": "early, as {settings.patience} evaluations in a row were solved",
    "perfect": "early, as every episode matched the best that exploration found: --steps goes on",
    "stop_when_flat": "early, as its return had stopped improving: M or --steps goes on",
    "stop_return": "early, at stop_return={settings.stop_return}",
    "stop_steps": "early, at stop_steps={settings.stop_steps}",
    "callback": "early, as a callback asked",
    "diverged": "early, as learning diverged",
    "unfinished": "not yet: it is still learning, or was interrupted",
}
TRENDS = {
    True: "it was still improving, and M goes on",
    False: "its return was not clearly improving",
    None: "too few evaluations show whether it was improving",
}


def figures(run: Run, grade: Grade, folder: Path | None, seconds: float) -> dict[str, Any]:
    interval = grade.played.interval
    return {
        "run": folder and str(folder),
        "steps": run.steps,
        "seconds": round(seconds, 3),
        "return": grade.earned,
        "return_interval": interval and list(interval),
        "return_margin": interval and max(abs(end - grade.earned) for end in interval),
        "greedy_return": grade.greedy.mean,
        "episodes": len(grade.played.episodes.earned),
        "episode_steps": grade.steps,
        "optimal_return": grade.optimum and significant(grade.optimum.earned),
        "optimal_is_bound": grade.optimum and grade.bound,
        "optimal_bounds": grade.bounds and list(grade.bounds),
        "solved": grade.solved,
        "solved_at": run.solved_at(grade),
        "ended": run.ended,
        "improving": stopping.is_improving(run.history),
        "agent_steps": run.handed_over["steps"] if run.handed_over else run.steps,
        "settled": run.agent.settled(),
        "needs_rewards": run.agent.needs_rewards,
        "q_error": grade.q_error,
        "q_table_error": grade.table and grade.table.error,
    }


def rules_of(run: Run) -> Env | None:
    return run.problem.world and run.problem.world.env


def binding_ceiling(run: Run, grade: Grade) -> float | None:
    """The best return without memory, where that is short of the optimum."""
    env, best = rules_of(run), grade.optimum
    if not (env and best) or (ceiling := memoryless.ceiling(env)) is None:
        return None
    return ceiling if ceiling < best.earned - best.tolerance else None


def format_for(grade: Grade) -> Format:
    """Three decimals, unless the task's returns are too small for those."""
    best = grade.optimum
    tolerance = best.tolerance if best else 0
    size = max(float(abs(grade.played.episodes.earned).max()), abs(best.earned) if best else 0)
    spec = ".3g" if tolerance < size < 0.05 else ".3f"
    return lambda value: format(value if abs(value) > tolerance else 0.0, spec)


def basis_of(found: Measurement, number: Format) -> str:
    """How a return was evaluated, with its confidence interval."""
    n = len(found.episodes.earned)
    if found.method == "starts":
        return "exact: " + ("the one start" if n == 1 else f"all {n:,} starts")
    if found.method == "outcomes":
        return "exact: the expectation over every outcome"
    if found.method == "unbounded":
        return f"{n:,} episodes, with no interval: too many outcomes to bound the rare ones"
    if not found.interval:
        earned = "one episode" if n == 1 else f"all {n:,} episodes earned this"
        return f"{earned}, which gives no interval"
    low, high = map(number, found.interval)
    what = "estimates from regrets" if found.method == "regret" else "fresh episodes"
    return f"{low} to {high}, the 95% interval of {n:,} {what}"


def return_lines(run: Run, grade: Grade, number: Format) -> Lines:
    """The agent's return and episode length."""
    policy, greedy = policies.test_policy(run.agent), grade.greedy
    starts = len(greedy.episodes.earned)
    basis = "discounted; " * bool(grade.bounds) + basis_of(grade.played, number)
    lines = {"return": f"{number(grade.earned)} ({basis})", "episode": f"{grade.steps:.2f} steps"}
    if run.settings.action_repeat > 1:
        lines["episode"] += f", which are {grade.played.episodes.steps.mean():.2f} of the task's"
    if grade.cut:
        some = "all" if grade.cut == starts else f"{grade.cut:,} of {starts:,}"
        whose = "" if policy == "greedy" else " greedy ones"
        lines["episode"] += f" ({some}{whose} ran to the cap of {run.problem.horizon:,})"
    if left_out := run.problem.spaces.left_out:
        lines["unseen"] = (
            f"the text in {', '.join(f'observation{p}' for p in left_out)} is left out"
        )
    if run.agent.needs_rewards:
        lines["rewards"] = "it needs them to play: call policy.act(observation, reward=reward)"
    if (ranges := run.problem.spaces.ranges) and (ranges.unbounded or run.problem.spaces.bins):
        bins = run.problem.spaces.bins
        limits = [f"each number is one of {bins} evenly spaced values"] * bool(bins)
        limits += [f"a number with no bound has a range of {2 * DEFAULT_BOUND}"] * ranges.unbounded
        lines["actions"] = "; ".join(limits)
    if policy != "greedy":
        lines["return"] += f", playing {policy}"
        lines["greedy"] = (
            f"{number(greedy.mean)} in {greedy.episodes.steps.mean():.2f} steps"
            f"{f' ({basis_of(greedy, number)})' * greedy.exact}. What follows is about this policy"
        )
    return lines


def optimum_lines(run: Run, grade: Grade, number: Format) -> Lines:
    problem, best = run.problem, grade.optimum
    if best is None:
        if problem.world and run.agent.needs_rewards:
            return {"optimum": "unknown: the solver reads only observations, and no rewards"}
        if problem.world:
            return {"optimum": "unknown: this task is too large for the solver"}
        if problem.threshold is None or grade.cut:
            return {}
        return {"threshold": f"{problem.threshold:g}, as the task registers it"}

    text = f"{number(best.earned)} in {best.steps:.2f} steps"
    if grade.bounds:
        low, high = map(number, grade.bounds)
        text = low if low == high else f"between {low} and {high}"
        text += f", over {problem.horizon:,} steps" * (not problem.world.env.endless)
    elif not problem.world.listed:
        text += " on the same layouts"
    if grade.bound and not grade.bounds:
        text += ", for a policy that also observes their hidden part"
    if run.settings.action_repeat > 1:
        text += ", with no action repeat"
    earned = grade.greedy.mean
    gap = best.earned - earned if best.earned - earned > best.tolerance else 0
    if best.earned > best.tolerance and earned >= 0:
        tenths = math.floor(1000 * (1 - gap / best.earned) + 1e-6)  # down: 100% means all of it
        reached = f"{min(tenths, 999 if gap else 1000) / 10:.1f}% of it"
    else:
        reached = f"{gap:.3g} below it" if gap else "all of it"
    unmet = bool(grade.bounds and grade.bound)
    reached = reached.replace(" it", " the upper") if unmet else reached
    if gap and 0 < best.scale < abs(best.earned):
        share = math.floor(100 * max(1 - gap / best.lead, 0) + 1e-6)
        reached += f", and {share}% of its lead of {number(best.lead)} over a constant action"
    if unmet:
        return {"bounds": f"the optimum is {text}", "reached": reached}
    return {"bound" if grade.bound else "optimum": text, "reached": reached}


def q_error_lines(run: Run, grade: Grade) -> Lines:
    if grade.error is None or grade.q_error is None:
        return {}

    tolerance = grade.optimum.tolerance if grade.optimum else 0

    def number(gap: float) -> str:
        return f"{gap:.1e}" if tolerance < gap < 5e-5 else f"{gap:.4f}"

    whose = " of its behaviour policy" if run.agent.on_policy else ""
    text = (
        f"{number(grade.q_error)}, the largest gap to the true values{whose} over all "
        f"{grade.error.beliefs:,} belief states, each reached by a shortest history"
    )
    if grade.table and number(grade.table.error) != number(grade.q_error):
        text += f"; {number(grade.table.error)} in the Q table"
    return {"Q error": text}


def cause_lines(run: Run, grade: Grade, number: Format) -> Lines:
    """What keeps even a perfect learner with these settings from solving the task."""
    env, settings, lines = rules_of(run), run.settings, {}
    if env is None or not grade.greedy.exact or grade.solved is not False or run.agent.settled():
        return {}
    no_history = not run.agent.memory_size and settings.window == 1 and not settings.last_action
    if (
        no_history
        and settings.action_repeat == 1
        and (ceiling := binding_ceiling(run, grade)) is not None
    ):
        lines["ceiling"] = (
            f"{number(ceiling)} without memory. {run.names.agent} has none, so it cannot tell "
            "apart states that look the same but need different actions. Try gru or lstm."
        )
    if (cap := settings.task_step_cap) and grade.optimum and cap < grade.optimum.steps:
        lines["cause"] = (
            f"max_episode_steps truncates training episodes at {cap} steps, "
            "fewer than the optimal policy needs"
        )
    elif not hasattr(settings, "gamma"):
        return lines
    elif (earned := objective.discount_shortfall(env, settings.gamma)) is not None and (
        grade.needed is not None and earned < grade.needed
    ):
        better = objective.fitting_gamma(env, settings.gamma if settings.gamma < 1 else 0.9)
        lines["cause"] = (
            f"under gamma={settings.gamma:g}, the greedy policy on the true Q-values can earn "
            f"as little as {number(earned)}"
        )
        if better != settings.gamma:
            lines["cause"] += f": try gamma={better:g}"
    elif (earned := objective.on_policy_shortfall(env, run.agent, run.steps)) is not None:
        lines["cause"] = (
            f"{run.names.agent} is on-policy: it learns the values of its behaviour policy, and "
            f"the greedy policy on those earns {number(earned)}: lower epsilon"
        )
    return lines


def solved_lines(run: Run, grade: Grade) -> Lines:
    if grade.reason == "no threshold":
        return {}
    share, since, best = f"{SOLVED_SHARE:.0%} of the", run.solved_at(grade), grade.optimum
    if grade.greedy.method == "starts":
        rule = "the optimal return from every start"
    elif best:
        rule = f"{share} optimum" + "'s lead" * (best.scale < abs(best.earned))
    else:
        rule = "the threshold"
    why = {
        None: "yes" if since is None else f"yes, since step {since:,}",
        "short": f"no: that takes {rule}",
        "unlearned": "no: it has not learned anything yet, so its return is a coincidence",
        "slow": "no: it earns the optimum, but in more steps than it needs",
        "idle": "no: it does nothing, and here no policy earns more than that",
        "trivial": "no: by the file's R: lines every policy earns the same, so nothing is learned",
        "tie": "no: its policy depends on a tie between Q-values, and the other action earns less",
        "bound": f"unknown: {share} bound would show it, but no agent may be able to reach that",
        "cut": "unknown: the task's threshold holds only for episodes that we do not truncate",
        "few": "unknown: the sample cannot tell on which side of the threshold it is",
    }[grade.reason]
    if grade.reason in (None, "short") and grade.inconclusive:
        why += " (on these episodes: the threshold is within their 95% interval)"
    return {"solved": why}


def ending_lines(run: Run, grade: Grade, number: Format) -> Lines:
    """Why learning stopped, and which agent came of it."""
    lines = {}
    if run.ended:
        why = ENDINGS[run.ended].format(settings=run.settings)
        trend = TRENDS[stopping.is_improving(run.history)]
        is_settled = run.ended in ("stop_when_flat", "perfect") or grade.solved
        lines["ended"] = why if is_settled else f"{why}; {trend}"
    if chosen := run.handed_over:
        earned, last = map(number, chosen["returns"])
        lines["agent"] = (
            f"the best, from step {chosen['steps']:,}: on new episodes it earned {earned}, and the "
            f"last one {last}. M goes on from the last"
        )
    elif best := run.better_earlier(grade):
        lines["best"] = (
            f"the agent of step {best['steps']:,} earned {number(best['rank'][0])}: --best "
            "takes that one, as does best=True in load"
        )
    return lines


def for_a_visitor(grade: Grade) -> str:
    """The agent's return beside the optimum, in lay terms for the web page."""
    number, best = format_for(grade), grade.optimum
    about = "" if grade.greedy.exact else "about "
    parts = [f"On average this agent earns {about}{number(grade.greedy.mean)}."]
    if best is None:
        parts.append("The best possible is not known.")
    elif grade.bound:
        parts.append(f"No play averages more than {about}{number(best.earned)}.")
    else:
        parts.append(f"The best possible average is {about}{number(best.earned)}.")
    if grade.solved is not None:
        parts.append(f"It has {'' if grade.solved else 'not '}solved the task.")
    return " ".join(parts)


def verdict(run: Run, grade: Grade) -> str:
    number = format_for(grade)
    lines = return_lines(run, grade, number) | optimum_lines(run, grade, number)
    if settled := run.agent.settled():
        lines["settled"] = f"on {config.as_options(settled)}"
    lines |= q_error_lines(run, grade) | cause_lines(run, grade, number)
    lines |= ending_lines(run, grade, number) | solved_lines(run, grade)
    rows = (
        textwrap.fill(
            f"  {name:<10}{text}", 100, subsequent_indent=" " * 12, break_on_hyphens=False
        )
        for name, text in lines.items()
    )
    return "\n".join([run.title, *rows])
