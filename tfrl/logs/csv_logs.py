"""Reads a controller's episodes from one CSV file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrl.logs.cells import decimal_mark, read_values
from tfrl.logs.clock import SPLIT, Interval, timeline
from tfrl.logs.columns import Column, columns_of, logged_leaves, shown_leaves
from tfrl.logs.episodes import Episode, LogOptions, as_actions, is_near_bounds
from tfrl.logs.headings import read_by_any_name
from tfrl.logs.sheets import Sheet
from tfrl.specs.about import About
from tfrl.specs.elements import about_elements, from_columns
from tfrl.specs.env import ALIVE, EnvSpec
from tfrl.support.errors import InputError
from tfrl.support.text import say, with_progress


def read_csv(path: Path, spec: EnvSpec, options: LogOptions) -> tuple[list[Episode], Interval | None]:
    about, columns, splits = about_elements(spec), columns_of(spec), options.gaps == "split"
    sheet = read_by_any_name(path, about, [column for column in columns if not column.is_padding], options.columns)
    order, follows, interval = timeline(sheet.table, sheet.clock, sheet.follows, splits)
    values, is_usable = _values(sheet, columns)
    if spec.members:
        is_idle = _is_idle(spec, columns, values)
        values[is_idle], is_usable[is_idle] = 0, True
    values, is_usable = values[order], is_usable[order]
    # An episode of a trace ends with readings that no action answered.
    actions = [sheet.cells[one.name].texts for one in columns if one.is_action and one.name in sheet.cells]
    is_ending = (
        np.array([not any(texts) for texts in zip(*actions, strict=True)])[order]
        & follows
        & ~np.append(follows[1:], False)
    )
    if not (splits or is_usable[~is_ending].all()):
        step, index = np.argwhere(~is_usable & ~is_ending[:, None])[0]
        raise _unusable(sheet, columns[index], order[step], values[step, index], about, options)
    is_kept = is_usable.all(1) & ~is_ending
    episodes = _episodes(spec, values, follows, is_kept)
    if not episodes:
        raise InputError(f"{path} has no row in which every column is usable. Run without log_gaps=split, to see why.")
    left_out = np.sum(~is_kept & ~is_ending)
    if splits and (left_out or len(episodes) > 1):
        say(f"{path}: {left_out:,} unusable rows were left out, and {len(episodes):,} episodes remain")
    return episodes, interval


def _values(sheet: Sheet, columns: Sequence[Column]) -> tuple[np.ndarray, np.ndarray]:
    """[steps, columns], and whether each is of good quality, and a code of its space or a number near its bounds."""
    present = [(column, sheet.cells[column.name].texts) for column in columns if column.name in sheet.cells]
    mark = decimal_mark(sheet.table, present)
    values = np.zeros((len(sheet.follows), len(columns)))
    is_usable = np.ones(values.shape, bool)
    for index, column in enumerate(with_progress(columns, f"Reading {sheet.table.path}", "columns")):
        if column.name not in sheet.cells:
            values[:, index] = 0 if column.is_padding else 1
            continue
        texts, rows = sheet.cells[column.name]
        values[:, index] = read_values(texts, column, mark)
        is_usable[:, index] = [(column.name, row) not in sheet.faults for row in rows]
    low, high = np.array([(column.low, column.high) for column in columns]).T
    is_whole = np.array([column.is_whole for column in columns])
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)  # as the bounds are
    fits = np.where(is_whole, values == values.round().clip(low, high), is_near_bounds(rounded, low, high))
    return values, is_usable & fits & np.isfinite(rounded)


def _is_idle(spec: EnvSpec, columns: Sequence[Column], values: np.ndarray) -> np.ndarray:
    """[steps, columns]: whether the column's member has left the episode, or not yet joined it."""
    alive = from_columns(logged_leaves(spec), values)[ALIVE]
    is_idle = np.zeros(values.shape, bool)
    for index, column in enumerate(columns):
        if column.agent is not None:
            is_idle[:, index] = alive[:, column.agent] == 0
    return is_idle


def _unusable(sheet: Sheet, column: Column, step: int, value: float, about: About, options: LogOptions) -> InputError:
    cells, name = sheet.cells[column.name], about.name(column.name)
    text, row = cells.texts[step], cells.rows[step]
    if quality := sheet.faults.get((column.name, row)):
        cure = "Only Good, OK and 192 are known to be good. If this is too, replace it by Good"
        problem = f"is {text!r}, with the quality {quality!r}. {cure}"
    elif np.isfinite(value):
        cure = "Check its units" if column.is_action or column.is_whole else "Check its units, widen its range"
        problem = f"is {text}, and {name} takes {column.low:g} to {column.high:g}. {cure}"
    else:
        problem = f"is {text!r}, which is no number. Correct it" if text else "is empty. Fill it"
    heading = options.columns.get(name) or options.columns.get(column.name, name)
    return InputError(f"{sheet.table.place(row)}: {heading} {problem}, {SPLIT}.")


def _episodes(spec: EnvSpec, values: np.ndarray, follows: np.ndarray, is_kept: np.ndarray) -> list[Episode]:
    continues = follows & is_kept & np.roll(is_kept, 1)
    starts = np.flatnonzero(~continues)
    leaves, shown, episodes = logged_leaves(spec), shown_leaves(spec), []
    for start, rows in zip(starts, np.split(values, starts[1:]), strict=True):
        if is_kept[start]:
            arrays = from_columns(leaves, rows)
            inputs = {name: arrays[name].astype(spec.training_inputs[name].dtype) for name in shown}
            episodes.append(Episode(inputs, as_actions(spec, arrays)))
    return episodes
