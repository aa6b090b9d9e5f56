"""`evaluate --report`: one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import tfrl
from tfrl.envs.scoring import Table
from tfrl.experiments.evidence.tables import all_tables, players_of, standing_set_points, varied_players_of, verdicts
from tfrl.experiments.evidence.violations import UNDECIDED, is_in_doubt, keeping_text, kept_text
from tfrl.support.files import write_text
from tfrl.support.text import say

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2127; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: 0.2rem } h2 { font-size: 1.15rem; margin: 1.8rem 0 0.4rem }
.verdict { border-left: 5px solid #5f6b7c; background: #f4f6f8; padding: 0.6rem 1rem; margin-top: 1rem }
.verdict.good { border-color: #1c7c43; background: #eef8f1 } .verdict.bad { border-color: #b3261e; background: #fcf0ef }
.verdict h2 { margin: 0 } .verdict ul { margin: 0.3rem 0; padding-left: 1.2rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 0.2rem 1.1rem 0.2rem 0; border-top: 1px solid #dde1e6 }
tr.same td { border-top: none } td.bad { color: #b3261e; font-weight: 600 }
.note { color: #55606e; font-size: 0.9rem; margin: 0.3rem 0 } img { width: 100%; max-width: 54rem }
section { break-inside: avoid }
"""


def write_page(path: Path, summary: Mapping[str, Any], facts: Sequence[str], pictures: Mapping[str, Figure]) -> None:
    """`facts` say what was played, with the environment first."""
    mood, headline = _headline(summary)
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f"<title>Controller report: {escape(facts[0])}</title>",
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n<style>{_STYLE}</style>',
        f"<h1>Controller report: {escape(facts[0])}</h1>",
        f'<div class="verdict {mood}"><h2>{escape(headline)}</h2>{_list(list(verdicts(summary)))}</div>',
        *map(_table, all_tables(summary)),
        *(_picture(title, figure) for title, figure in pictures.items()),
        f"<section><h2>What this rests on</h2>{_list([*facts[1:], f'Written by tfrl {tfrl.__version__}.'])}</section>",
        "</html>\n",
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "\n".join(parts))
    say(f"Wrote the report to {path}. {headline}")


def _headline(summary: Mapping[str, Any]) -> tuple[str, str]:
    """The varied plants decide, where they were played."""
    varied = varied_players_of(summary)
    (name, ours), *others = (varied or players_of(summary)).items()
    subject = "The policy" if name == "policy" else name
    where = (
        "on the varied plants" if varied else "in simulation" if "tables" in summary else "on the nominal plant only"
    )
    if summary.get("objection"):
        return "bad", f"{subject} is less safe than what runs today. Do not put it to use."
    if unmet := [one["limits"] for one in (ours, summary) if "limits" in one and not one["limits"]["met"]]:
        if all(map(is_in_doubt, unmet)):
            return "bad", f"{subject} may break its limits too often. Play more episodes before you decide."
        return "bad", f"{subject} breaks its limits too often. Do not put it on the plant."
    stress = summary.get("stress", {})
    for trial, event in (("failed_sensor", "fails"), ("recovered_sensor", "fails and recovers")):
        if trial in stress and not stress[trial]["met"]:
            breaks = "may break" if is_in_doubt(stress[trial]) else "breaks"
            return "bad", f"{subject} {breaks} its limits when a sensor {event}. Do not put it on an unguarded plant."
    kept, trials = keeping_text(ours["limits"]) if "limits" in ours else "", stress.get("trials", [])
    failures = Counter(one for trial in trials for one, own in trial["controllers"].items() if own["failure"])
    failed, rivals = failures[name], "".join(f", and {one} fails {failures[one]}" for one, _ in others if varied)
    caveat = f" It fails {failed} of {len(trials)} stress trials{rivals}." if failed else ""
    caveat += " No change of set point was tried." if standing_set_points(summary) else ""
    is_settled = trials and not caveat and not (kept and kept_text(ours["limits"]) == UNDECIDED)
    for verdict, mood, link in (
        ("worse", "bad", "than"),
        ("not clearly different", "", "from"),
        ("better", "good", "than"),
    ):
        if names := [other for other, theirs in others if theirs["verdict"] == verdict]:
            listed = ", ".join([*names[:-2], " and ".join(names[-2:])])
            start = f"{kept}, {'but' if verdict == 'worse' else 'and'} " if kept else ""
            return (
                mood if is_settled or mood == "bad" else "",
                f"{subject} {start}is {verdict} {link} {listed}, {where}.{caveat}",
            )
    return "", f"{subject} {kept or 'was played'} {where}.{caveat} It was compared with no other controller."


def _list(lines: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>" if lines else ""


def _table(table: Table) -> str:
    def cell(text: str) -> str:
        return f'<td class="bad">{text.lower()}</td>' if text in ("NO", "FAILS") else f"<td>{escape(text)}</td>"

    header = "".join(f"<th>{escape(name)}</th>" for name in table.header)
    rows = "\n".join(
        ("<tr>" if row[0] else '<tr class="same">') + "".join(map(cell, row)) + "</tr>" for row in table.rows
    )
    note = f'<p class="note">{escape(table.note)}</p>' if table.note else ""
    body = f'<div class="scroll"><table><tr>{header}</tr>\n{rows}</table></div>'
    return f"<section><h2>{escape(table.title)}</h2>{body}{note}</section>"


def _picture(title: str, figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
    return f'<section><h2>{escape(title)}</h2><img alt="{escape(title)}" src="{source}"></section>'
