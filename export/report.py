"""A manifest as text for people."""

from collections.abc import Mapping
from typing import Any

from tfrl.runtime.manifest import contract_of
from tfrl.specs import ranges
from tfrl.specs.about import About
from tfrl.specs.elements import element_names
from tfrl.specs.failures import on_failure
from tfrl.specs.safeguards import Safeguards
from tfrl.support.text import table

_MOST_READINGS = 32  # of one array, that each get a row


def verification_table(manifest: Mapping[str, Any]) -> str:
    rows = []
    for name, finding in manifest["verification"].items():
        stages = {name: finding, f"{name} {manifest['quantization']}": finding.get("quantized")}
        rows += [
            [
                label,
                f"{stage['bytes']:,}",
                f"{stage['median_microseconds']:.0f} us",
                f"{stage['max_error']:.1e}" if "max_error" in stage else "-",
                stage["episodes"],
                *(f"{stage[side]:.2f}" if stage["episodes"] else "-" for side in ("mean_return", "policy_mean_return")),
            ]
            for label, stage in stages.items()
            if stage
        ]
    text = table(["verified", "bytes", "latency", "max error", "episodes", "return", "policy's return"], rows)
    if costs := manifest["verification"].get("c"):
        text += (
            "\nThe C does {multiply_adds:,} multiply-adds a step, in {flash_bytes:,} bytes of flash besides its code, "
            "and at most {ram_bytes:,} bytes of RAM.".format_map(costs)
        )
    if manifest.get("target"):
        order = manifest["verification"]["litert"]
        inputs, outputs = (", ".join(one["name"] for one in order[side]) for side in ("inputs", "outputs"))
        text += (
            f"\nOn a microcontroller, the LiteRT file's inputs are in the order {inputs}, and its outputs {outputs}."
        )
    for name, finding in manifest["verification"].items():
        if (stray := finding.get("quantized", {}).get("action_stray")) is not None:
            text += f"\nThe quantised {name} file's actions stray by {stray:.2%} of their range, at an unknown cost."
    if manifest.get("offline"):
        text += "\nVerified offline, on inputs that the run had stored. No episodes were played."
    if against := manifest.get("against"):
        text += (
            f"\nAgainst version {against['version']}: {against['mean_return']:.2f} to its "
            f"{against['its_mean_return']:.2f}, over {against['episodes']} episodes."
        )
    return text


def overview(manifest: Mapping[str, Any]) -> str:
    agents = [agent["name"] for agent in manifest["spaces"].get("agents", [])]
    final = manifest.get("final_evaluation")
    facts = {
        "environment": manifest["env"],
        "arguments": _arguments(manifest),
        "wrappers": ", ".join(manifest.get("wrappers", [])),
        "verified on": _environment(manifest["verified_on"]) if "verified_on" in manifest else None,
        "agents": manifest["agent"] or ", ".join(agents),
        "trained for": manifest["env_steps"] and f"{manifest['env_steps']:,} steps, with seed {manifest['seed']}",
        "final return": "{mean_return:.2f} over {episodes} episodes".format_map(final) if final else None,
        "step": manifest.get("step_seconds") and f"{manifest['step_seconds']:g} s",
        "limits": (passed := manifest.get("violations"))
        and "{}; passed in {violations} of {episodes} episodes".format(
            ", ".join(one["limit"] for one in passed["each"]), **passed
        ),
        "forced past": ", ".join(manifest.get("forced", [])),
        "most change a step": manifest.get("max_action_change"),
        "exported with": ", ".join(f"{name} {version}" for name, version in manifest["versions"].items()),
        "state": ", ".join(f"{part['name']} [{part['start']}:{part['stop']}]" for part in manifest["state"]),
    }
    tensors = [
        [name, side.removesuffix("puts"), info["dtype"], str(info["shape"]).replace("None", "batch")]
        for side, infos in manifest["tensors"].items()
        for name, info in infos.items()
    ]
    origin = table(["algorithm", manifest["algo"]], [[name, value] for name, value in facts.items() if value])
    doubts = [
        f"Warning: with the quantised {name} file, {doubt}."
        for name, finding in manifest["verification"].items()
        for doubt in finding.get("quantized", {}).get("warnings", [])
    ]
    failure = on_failure(contract_of(manifest).spec, Safeguards.from_json(manifest))
    parts = [origin, table(["tensor", "side", "type", "shape"], tensors), _readings(manifest), failure]
    return "\n\n".join(filter(None, [*parts, manifest["verification"] and verification_table(manifest), *doubts]))


def _readings(manifest: Mapping[str, Any]) -> str:
    spec, rows = contract_of(manifest).spec, []
    trained, valid = (ranges.from_json(spec, manifest.get(kind) or {}) for kind in ("trained_range", "valid_range"))
    for name, leaf in ranges.boxes_of(spec).items():
        ends = [one[name].reshape(2, -1).T if name in one else None for one in (trained, valid)]
        for place, element in enumerate(element_names({name: leaf}) if leaf.low.size <= _MOST_READINGS else [name]):
            own = slice(None) if element == name else slice(place, place + 1)
            texts = ["-" if end is None else ranges.as_text(end[own, 0].min(), end[own, 1].max()) for end in ends]
            rows.append([(spec.about or About()).label(element), *texts])
    return table(["reading", "trained range", "valid range"], rows) if trained else ""


def _arguments(entry: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in entry.get("env_args", {}).items())


def _environment(entry: Mapping[str, Any]) -> str:
    return ", ".join(filter(None, [entry["env"], _arguments(entry), *entry.get("wrappers", [])]))
