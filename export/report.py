"""A manifest as text for people."""

from collections.abc import Mapping
from typing import Any

from tfrl.support.text import table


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
            "and about {ram_bytes:,} bytes of RAM.".format_map(costs)
        )
    if manifest.get("target"):
        order = manifest["verification"]["litert"]
        inputs, outputs = (", ".join(one["name"] for one in order[side]) for side in ("inputs", "outputs"))
        text += (
            f"\nOn a microcontroller, the LiteRT file's inputs are in the order {inputs}, and its outputs {outputs}."
        )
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
        "fallback": manifest.get("fallback"),
        "readings": manifest.get("check_bounds") and "invalid outside their bounds",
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
    tables = [origin, table(["tensor", "side", "type", "shape"], tensors), verification_table(manifest)]
    return "\n\n".join([*tables, *doubts])


def _arguments(entry: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in entry["env_args"].items())


def _environment(entry: Mapping[str, Any]) -> str:
    return ", ".join(filter(None, [entry["env"], _arguments(entry), *entry.get("wrappers", [])]))
