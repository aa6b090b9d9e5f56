"""Writes docs/settings.md from the settings classes: python -m docs.settings_page"""

from collections.abc import Iterable
from pathlib import Path

from tfrl.config import registry
from tfrl.config.meanings import SettingText, setting_texts
from tfrl.config.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
OPENING = """<!-- Generated from the code by `python -m docs.settings_page`. Do not edit. -->

# Settings

To change how an agent learns, give a setting to `--set`, as a keyword to `tfrl.fit`, or in a
[config file](training.md#settings):

```bash
tfrl train --algo dqn --set "hidden=[32, 32]" --set eval_episodes=5 --steps 2000
```

The tables give each setting's default, which is what a run on your own environment uses. Where several cases hold,
the last one counts. A preset replaces some defaults: `tfrl train --algo NAME --help` shows which, and a run's
`config.yaml` shows the values that it used. An agent's own table repeats a shared setting only where its default or
its meaning differs.
"""
# Each of these has the settings of the other algorithm, and lists only what differs.
LIKE = {"td3": "ddpg", "vdn": "qmix", "metalight": "frap"}


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(rows: Iterable[SettingText]) -> str:
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for row in rows:
        meaning = row.meaning.replace("|", "\\|") + (f" One of {listed(row.choices)}." if row.choices else "")
        default = "; ".join([f"`{row.default}`", *row.exceptions])
        lines.append(f"| `{row.name}` | {default} | {meaning} |")
    return "\n".join(lines)


def page() -> str:
    algorithms = {name: registry.find(name) for name in registry.ALGORITHMS}
    parts = [OPENING.rstrip(), "## Every agent", table(shared := setting_texts(Settings))]
    for group in dict.fromkeys(group for algorithm in algorithms.values() for group in algorithm.settings.GROUPS):
        users = [name for name, algorithm in algorithms.items() if group in algorithm.settings.GROUPS]
        parts += [f"## {group.__doc__}", f"These are for {listed(users)}.", table(setting_texts(group))]
        shared += setting_texts(group)
    for name, algorithm in algorithms.items():
        earlier = setting_texts(algorithms[LIKE[name]].settings) if name in LIKE else shared
        facts = [f"It has the settings of `{LIKE[name]}`, but for those below."] if name in LIKE else []
        facts += [f"Its presets are {listed(algorithm.presets)}."]
        facts += [f"[`tfrl tune`](training.md#seeds-and-searches) searches {listed(algorithm.settings.SEARCH)}."]
        rows = [row for row in setting_texts(algorithm.settings) if row not in earlier]
        parts += [f"## `{name}`", "\n".join(facts), table(rows)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
