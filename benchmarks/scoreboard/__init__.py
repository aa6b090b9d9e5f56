"""Runs the benchmarks, keeps their results, and writes those into the manual.

A benchmark is a module of `benchmarks` with these names:

- `CASES`, a list of dicts. Each is measured in a process of its own.
- `measure(folder, **case)`, which returns a dict of figures.
- `CODE`, the paths whose change outdates a result.
- `table(rows)`, which returns Markdown. A row is a case with its figures.
- Optionally `ratios(rows)`, for the picture of costs beside the rivals'.
- Optionally `IS_TIMED = True`, for one that must run alone.
"""

NAMES = (
    *("hot_plate", "control", "limits", "from_logs", "fmu", "signals", "adaptation"),
    *("learning", "teams", "power", "exploration", "shipped", "speed", "microcontroller"),
)
TRAINING = ("tfrl/training", "tfrl/learning", "tfrl/tensors", "tfrl/policy")
# For a benchmark that sets no `limits`, and so never runs these files. Git reads ":!" as "but not".
NO_LIMITS = (":!tfrl/training/penalty.py", ":!tfrl/envs/conditions/limits.py")
