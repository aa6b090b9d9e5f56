"""`policy.h`: the interface, and all that its caller has to know."""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.export.c.source import C_TYPES
from tfrl.export.c.takeover import reset_declaration
from tfrl.runtime.manifest import contract_of
from tfrl.specs import ranges
from tfrl.specs.about import About
from tfrl.specs.contract import NEXT_STATE, SCORES, STATE, VALID, Contract
from tfrl.specs.elements import element_names
from tfrl.specs.env import MASK, TensorInfo
from tfrl.specs.failures import on_failure
from tfrl.specs.safeguards import Safeguards
from tfrl.specs.spaces import Leaf
from tfrl.specs.takeover import can_take_over

_WIDTH = 110
_MOST_LISTED, _MOST_NAMED = 24, 256  # runs of elements with their own bounds
_LONGEST_QUOTE = 80


def header_text(manifest: Mapping[str, Any], costs: Mapping[str, int], prefix: str, fits_avr: bool) -> str:
    guard, contract = f"{prefix.upper()}_H", contract_of(manifest)
    parts = [
        _comment([*_overview(contract, manifest, prefix), *_needs(costs, fits_avr)])
        + f"\n#ifndef {guard}\n#define {guard}",
        "#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        _struct(contract.inputs, _input_meanings(contract, manifest), f"{prefix}_inputs"),
        _struct(contract.outputs, _output_meanings(contract, manifest), f"{prefix}_outputs"),
        "/* Takes one decision. It keeps nothing between calls, so any thread or interrupt may call it. */\n"
        f"void {prefix}_act(const {prefix}_inputs *in, {prefix}_outputs *out);",
        *(
            [reset_declaration(contract, prefix)]
            if can_take_over(contract, bool(manifest["max_action_change"]))
            else []
        ),
        "/* In selftest.c. Replays recorded decisions, and returns how many differ here: it must be 0.\n"
        " * Only when it is built for a desktop computer does that file have a main() of its own. */\n"
        f"int {prefix}_selftest(void);",
        "#ifdef __cplusplus\n}\n#endif",
        "#endif",
    ]
    return "\n\n".join(parts) + "\n"


def _quoted(text: object) -> str:
    """A user's text in printable ASCII, without what could end or nest a comment, or form a trigraph."""
    short = str(text) if len(str(text)) <= _LONGEST_QUOTE else f"{str(text)[:_LONGEST_QUOTE]}..."
    return _escaped(short)


def _escaped(text: str) -> str:
    return re.sub(r"[*\x7f]|\?(?=\?)|\\\\", lambda found: f"\\u{ord(found[0][0]):04x}", json.dumps(text))


def _comment(paragraphs: Sequence[str], indent: str = "") -> str:
    """A paragraph that begins with a space is kept as it is."""
    lines = []
    for text in paragraphs:
        lines += [text] if text[:1] in ("", " ") else textwrap.wrap(text, _WIDTH - len(indent), break_long_words=False)
    if len(lines) == 1:
        return f"{indent}/* {lines[0]} */"
    return "\n".join([f"{indent}/*", *(f"{indent} * {line}".rstrip() for line in lines), f"{indent} */"])


def _overview(contract: Contract, manifest: Mapping[str, Any], prefix: str) -> Iterator[str]:
    member = f", for its agent {_quoted(manifest['agent'])}" if manifest["agent"] else ""
    task = "" if str(manifest["env"]).startswith("<") else f" on {_quoted(manifest['env'])}"  # it has no name
    yield f"A policy that {_quoted(manifest['algo'])} learned{task}{member}, written by tfrl."
    yield from ("", f"    {prefix}_inputs in = {{0}};", f"    {prefix}_outputs out;", "    for (;;) {")
    yield from ("        // fill in the readings", f"        {prefix}_act(&in, &out);", "        // apply the action")
    if contract.state_size:
        yield f"        memcpy(in.{STATE}, out.{NEXT_STATE}, sizeof in.{STATE});"
    yield from ("    }", "")
    seconds = manifest.get("step_seconds")
    period = f"every {seconds:g} s, which is a step" if seconds else "for each step"
    yield f"Call it once {period} of the environment that it was trained in. Values are in that one's own units."
    if wrappers := manifest.get("wrappers"):
        yield f"That was wrapped in {', '.join(map(_quoted, wrappers))}, whose work is yours to repeat."
    if members := list(contract.spec.members):
        yield f"Every array holds all agents, in this order: {', '.join(map(_quoted, members))}."


def _needs(costs: Mapping[str, int], fits_avr: bool) -> Iterator[str]:
    yield ""
    yield (
        f"A call does {costs['multiply_adds']:,} multiply-adds. On a Cortex-M4{' or an AVR' * fits_avr}, it needs "
        f"{costs['flash_bytes']:,} bytes of flash besides its code, and at most {costs['ram_bytes']:,} bytes of RAM "
        f"for its stack and the two structs.{' It is too large for an AVR.' * (not fits_avr)} Some other processors, "
        "such as the ESP8266, copy constants into RAM. Link the maths library, and do not compile with fast maths."
    )


def _struct(infos: Mapping[str, TensorInfo], meanings: Mapping[str, list[str]], name: str) -> str:
    lines = ["typedef struct {"]
    for field, (shape, dtype) in infos.items():
        first, *others = meanings[field]
        layout = f" Shaped {''.join(f'[{size}]' for size in shape)}, row by row." if len(shape) > 1 else ""
        lines += [_comment([first + layout, *others], "    "), f"    {C_TYPES[dtype]} {field}[{math.prod(shape)}];"]
    return "\n".join([*lines, f"}} {name};"])


def _with_bounds(meaning: str, name: str, leaf: Leaf, about: About, trained: np.ndarray | None = None) -> list[str]:
    """Neighbouring elements with the same description share a line."""
    ends = np.stack([leaf.low, leaf.high, *(() if trained is None else trained)], -1).reshape(leaf.low.size, -1)
    is_labelled = any(element.startswith(name) for element in (*about.names, *about.units))
    starts = [0, *np.flatnonzero((ends[1:] != ends[:-1]).any(-1) | is_labelled) + 1]
    if len(starts) > (_MOST_NAMED if is_labelled else _MOST_LISTED):
        widest = [column.max() if side % 2 else column.min() for side, column in enumerate(ends.T)]
        return [f"{meaning}: {_range(leaf, *widest)}. manifest.json has each element's own figures."]
    if len(starts) == 1 and not is_labelled:
        return [f"{meaning}: {_range(leaf, *ends[0])}."]
    lines, elements = [f"{meaning}."], element_names({name: leaf})
    for start, stop in zip(starts, [*starts[1:], len(ends)], strict=True):
        label = f" {_quoted(about.names[elements[start]])}" if elements[start] in about.names else ""
        label += f" in {_quoted(about.units[elements[start]])}" if elements[start] in about.units else ""
        lines.append(f"  {_places(start, stop)}{label}: {_range(leaf, *ends[start])}")
    return lines


def _range(leaf: Leaf, low: float, high: float, lowest: float = np.inf, highest: float = np.inf) -> str:
    if leaf.discrete:
        return f"a code from {int(low)} to {int(high)}"
    return ranges.as_text(low, high) + (f", trained on {lowest:.5g} to {highest:.5g}" if np.isfinite(lowest) else "")


def _places(start: int, stop: int) -> str:
    return f"[{start}]" if stop == start + 1 else f"[{start}] to [{stop - 1}]"


def _input_meanings(contract: Contract, manifest: Mapping[str, Any]) -> dict[str, list[str]]:
    meanings, about = {}, contract.spec.about or About()
    trained = ranges.from_json(contract.spec, manifest.get("trained_range") or {})
    for name, (path, leaf) in contract.spec.observation_leaves.items():
        entry = "".join(f"[{key if isinstance(key, int) else _quoted(key)}]" for key in path)
        meanings[name] = _with_bounds(
            f"The environment's observation{entry}, not normalised", name, leaf, about, trained.get(name)
        )
        loops = [loop for loop in manifest.get("track", []) if len(loop) == 2 and loop[0].startswith(name)]
        for reading, target in (
            (_quoted(about.names[one]) if one in about.names else one for one in loop) for loop in loops
        ):
            meanings[name].append(f"The policy steers {reading} to the set point {target}.")
    slices = [f"  {_places(part.start, part.stop)}: {_quoted(name)}" for name, part in contract.state_slices.items()]
    return meanings | {
        MASK: ["1 for each choice that is allowed now, and 0 for the others. At least one must be allowed."],
        STATE: [f"The policy's memory. Zeros start an episode; after that, give it the last {NEXT_STATE}.", *slices],
    }


def _output_meanings(contract: Contract, manifest: Mapping[str, Any]) -> dict[str, list[str]]:
    about = contract.spec.about or About()
    meanings = {
        name: _with_bounds("What to do", name, leaf, about) for name, leaf in contract.spec.action_leaves.items()
    }
    if limits := manifest.get("max_action_change"):
        meanings[next(iter(meanings))].append(f"While valid is 1, the action changes by at most {limits} a call.")
    valid = ["1, or 0 after a failure. Check it, and raise an alarm."]
    valid.append(_escaped(on_failure(contract.spec, Safeguards.from_json(manifest)))[1:-1])
    if contract.state_size:
        valid.append(f"Go on feeding {NEXT_STATE} back while it is 0.")
        valid.append(f"A damaged {STATE} gives 0 and the fallback for one call, and then starts afresh.")
    return meanings | {
        VALID: valid,
        SCORES: ["How the policy ranks the choices. The action is the highest."],
        NEXT_STATE: [f"The {STATE} for the next call."],
    }
