"""Writes docs/settings.md from the settings classes: python -m docs.settings_page"""

from collections.abc import Iterable
from pathlib import Path

from tfrl.config import registry
from tfrl.config.meanings import SettingText, setting_texts
from tfrl.config.settings import ControlSettings, NetworkSettings, OffPolicySettings, PerRowSettings, Settings

PAGE = Path(__file__).with_name("settings.md")
OPENING = """<!-- Generated from the code by `python -m docs.settings_page`. Do not edit. -->

# Settings

To change how an agent learns, give a setting to `--set`, as a keyword to `tfrl.fit`, or in a
[config file](training.md#settings):

```bash
tfrl train --algo dqn --set "hidden=[32, 32]" --set eval_episodes=5 --steps 2000
```

The tables give each setting's base value. **A run usually changes several of them,** through its preset, or on your own
environment through [PPO's](ppo.md#defaults) or [SAC's](off-policy.md#sac) defaults for the task.
`tfrl train --algo NAME --help` shows what each preset changes, and a run's `config.yaml` shows the values that it used.
An agent's own table repeats a shared setting only where its base value or its meaning differs.
"""
SHARED = {
    "Every agent": Settings,
    "Networks": NetworkSettings,
    "Control and imitation": ControlSettings,
    "Rows that are alike": PerRowSettings,
    "Learning from replay": OffPolicySettings,
}
# Each of these has the settings of the other algorithm, and lists only what differs.
LIKE = {"td3": "ddpg", "vdn": "qmix", "metalight": "frap"}


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(rows: Iterable[SettingText]) -> str:
    lines = ["| Setting | Base value | Meaning |", "|---|---|---|"]
    for row in rows:
        meaning = row.meaning.replace("|", "\\|") + (f" One of {listed(row.choices)}." if row.choices else "")
        lines.append(f"| `{row.name}` | `{row.default}` | {meaning} |")
    return "\n".join(lines)


def page() -> str:
    algorithms = {name: registry.find(name) for name in registry.ALGORITHMS}
    parts = [OPENING.rstrip()]

    def inherited(kind: type[Settings]) -> list[SettingText]:
        bases = [base for base in SHARED.values() if base is not kind and issubclass(kind, base)]
        return setting_texts(bases[-1]) if bases else []

    for heading, kind in SHARED.items():
        users = [name for name, algorithm in algorithms.items() if issubclass(algorithm.settings, kind)]
        rows = [row for row in setting_texts(kind) if row not in inherited(kind)]
        parts += [f"## {heading}", *[f"These are for {listed(users)}."] * (kind is not Settings), table(rows)]
    for name, algorithm in algorithms.items():
        earlier = setting_texts(algorithms[LIKE[name]].settings) if name in LIKE else inherited(algorithm.settings)
        facts = [f"It has the settings of `{LIKE[name]}`, but for those below."] if name in LIKE else []
        facts += [f"Its presets are {listed(algorithm.presets)}."]
        facts += [f"[`tfrl tune`](tuning.md) searches {listed(algorithm.settings.SEARCH)}."]
        rows = [row for row in setting_texts(algorithm.settings) if row not in earlier]
        parts += [f"## `{name}`", "\n".join(facts), table(rows)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
