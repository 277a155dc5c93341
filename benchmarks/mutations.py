"""Breaks key lines one at a time, in a copy, and reports any that no test notices.

python benchmarks/mutations.py [part of a file's name]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UPDATES, OPTIONS = "test_updates.py", "test_options.py"
PITFALLS, VERDICT = "test_pitfalls.py", "test_verdict.py"
CONTINUOUS, ESTIMATES = "test_continuous.py", "test_estimates.py"

# For each file: the text, what it becomes, and the tests that should fail (a file, and a -k word).
MUTATIONS = {
    "agt_qnet.py": [
        ("if settings.double", "if not settings.double", UPDATES, "targets"),
        ("returns - settings.gap", "returns + settings.gap", UPDATES, "targets"),
        ("0.0, settings.gamma", "settings.gamma, settings.gamma", UPDATES, "targets"),
        ("regret <= settings", "regret > settings", UPDATES, "targets"),
        ("goes_on[1:]", "goes_on[:-1]", UPDATES, "targets"),
        ("+ discount * value[1:]", "+ discount * value[:-1]", UPDATES, "targets"),
        ("value = pick(target_q", "value = pick(online_q", UPDATES, "targets"),
    ],
    "agt_ddpg.py": [("reduce_min(critics", "reduce_max(critics", CONTINUOUS, "lower_critic")],
    "agt_q.py": [("np.where(step.terminated,", "np.where(step.truncated,", UPDATES, "tables")],
    "memorylab/deep/returns.py": [
        ("settings.huber / batch.scale", "settings.huber", UPDATES, "huber"),
        ("batch.acted[1:], settings.trace", "batch.acted[1:], 0.0", CONTINUOUS, "surprise"),
        ("n < n_step", "n <= n_step", UPDATES, "targets"),
        ("tf.where(legal, q, q.dtype.min)", "q", UPDATES, "targets"),
    ],
    "memorylab/deep/novelty.py": [
        ("slot *= is_first", "slot *= 1", "test_novelty.py", "first_visit"),
        ("self.met[age == 0] = 0", "pass", "test_novelty.py", "first_visit"),
        ("< FAMILIAR_ENDING", "> FAMILIAR_ENDING", "test_novelty.py", "ending"),
    ],
    "memorylab/deep/replay.py": [
        ("time + extra_rows", "time + 0 * extra_rows", PITFALLS, "real_histories"),
        (
            "self.head - self.capacity + 1",
            "self.head - self.capacity - 2",
            PITFALLS,
            "evenly",
        ),
        ("** -settings.priority_beta", "** settings.priority_beta", OPTIONS, "prioritized"),
        ("in_loss[length:] = False", "in_loss[-1:] = False", UPDATES, "n_step"),
        ("env[later]] = transitions.memory", "env[later]] = 0", UPDATES, "mid_episode"),
    ],
    "memorylab/acting/exploration.py": [
        ("~holding & (coin < epsilon)", "~holding & (coin > epsilon)", OPTIONS, "hold"),
        ("np.where(rare, self.rare_shares, self.shares)", "self.shares", UPDATES, "rare"),
        (" / np.sqrt(self.tries)", "", OPTIONS, "gumbel"),
    ],
    "memorylab/acting/rollout.py": [
        ("self.memory[rows] = 0", "pass", UPDATES, "mid_episode"),
    ],
    "memorylab/grading/grade.py": [
        ("optimum.scale + optimum.tolerance", "optimum.scale + 1e-6", VERDICT, "scale"),
        ("* optimum.scale +", "* abs(optimum.earned) +", VERDICT, "97"),
        ("if not (steps and agent.has_learned)", "if not steps", VERDICT, "before_it"),
        ("    if found.cut and best is None:", "    if False:", VERDICT, "threshold"),
        ("SOLVED_SHARE = 0.97", "SOLVED_SHARE = 0.9", VERDICT, "97"),
    ],
    "memorylab/grading/regret.py": [
        (
            "probs = branches.probability * (branches.best - branches.worst + padding)  #",
            "probs = branches.probability * stake[:, None]  #",
            ESTIMATES,
            "rare",
        ),
        ("left[live] -= weight * regret", "pass", ESTIMATES, "rare"),
    ],
    "memorylab/tasks/gym/published.py": [
        (" and set(outer) <= set(passive)", "", ESTIMATES, "wrappers")
    ],
    "memorylab/training/outputs.py": [
        (
            "if present[name] in manifest.get(name, ())",
            "if name in manifest",
            "test_users_files.py",
            "edits",
        )
    ],
    "memorylab/grading/beliefs.py": [
        (
            "np.bincount(group, rows.prob)\n",
            "np.bincount(group) * 1.0\n",
            "test_chance.py",
            "brute_force",
        ),
    ],
    "memorylab/grading/solver.py": [
        ("time == horizon - 1 and", "time == horizon and", VERDICT, "brute_force")
    ],
    "memorylab/grading/true_values.py": [
        ("largest = max(largest, ", "largest = min(largest, ", VERDICT, "q_error")
    ],
    "memorylab/grading/intervals.py": [("np.append(shares, 0)", "shares", VERDICT, "intervals")],
}


def is_noticed(copy: Path, file: str, old: str, new: str, tests: str, word: str) -> bool:
    source = (ROOT / file).read_text("utf-8")
    if source.count(old) != 1:
        sys.exit(f"{file} has {old!r} {source.count(old)} times: bring this list up to date")
    (copy / file).write_text(source.replace(old, new), "utf-8")
    command = [sys.executable, "-B", "-m", "pytest", "-x", "-n0", f"tests/{tests}", "-k", word]
    failed = subprocess.run(command, cwd=copy, capture_output=True).returncode == 1
    (copy / file).write_text(source, "utf-8")
    return failed


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "agt_data", "__pycache__"))
        for file in (file for file in MUTATIONS if "".join(sys.argv[1:2]) in file):
            for old, new, *tests in MUTATIONS[file]:
                results.append(is_noticed(copy, file, old, new, *tests))
                print("noticed" if results[-1] else "MISSED ", file, old, "->", new, flush=True)
    print(f"{sum(results)} of {len(results)} were noticed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
