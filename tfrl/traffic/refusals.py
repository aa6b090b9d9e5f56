"""What `adapt` cannot do, and the command that does it instead."""

from collections.abc import Mapping
from typing import Any

from tfrl.agents.metalight.observations import is_by_movement
from tfrl.experiments.run import Run
from tfrl.support.errors import InputError
from tfrl.support.text import shell_line

_SUMO_FILES = {"sumocfg", "net", "routes"}
_BUILT_IN_ARGUMENTS = {"roadnet", "phases", "tasks"}
# The arguments that say which junction and traffic a run played, as opposed to how.
_PLACE = _SUMO_FILES | _BUILT_IN_ARGUMENTS | {"flow", "split", "signal", "site", "date", "begin", "seconds"}


def check_adaptable(parent: Run, env_args: Mapping[str, Any]) -> None:
    if parent.config.algo not in ("frap", "metalight"):
        raise InputError(
            f"adapt takes a metalight or frap run, and {parent.path} is {parent.config.algo}. Name no run, to begin "
            "with tfrl's own pretrained weights."
        )
    if not env_args.keys() & {*_SUMO_FILES, "flow", "tasks"}:
        raise InputError("Describe the junction's traffic: SUMO's sumocfg, its net and routes, or counts as a flow.")
    is_built_in = bool(env_args.keys() & _BUILT_IN_ARGUMENTS) or str(env_args.get("flow")).lower().endswith(".json")
    if not is_by_movement(parent.spec):
        env = "tfrl/Sumo-v0" if env_args.keys() & _SUMO_FILES else "tfrl/Traffic-v0"
        inherited = parent.config.env_args.keys() & _PLACE if parent.config.env == env else ()
        command = _train_command(parent.path, env, dict.fromkeys(sorted(inherited)) | dict(env_args))
        other_way = "" if is_built_in else " Name no run, to begin with tfrl's own pretrained weights."
        raise InputError(
            f"{parent.path} observes lanes, and adapt is for policies that observe movements.{other_way} "
            f"To train that run on by lane, use: {command}"
        )
    if is_built_in:
        raise InputError(
            "CityFlow's files and phases describe the built-in junction, and adapt is for SUMO. Pretrain there with: "
            "tfrl train --algo metalight --out runs/pretrained, and then use: "
            + _train_command("runs/pretrained", "tfrl/Traffic-v0", env_args)
        )


def _train_command(init: object, env: str, env_args: Mapping[str, Any]) -> str:
    words = ["tfrl", "train", "--algo", "frap", "--init", init, "--env", env]
    for name, value in env_args.items():
        words += ["--env-arg", f"{name}={'null' if value is None else value}"]
    return shell_line(*words, "--set", "warmup_steps=0", "--set", "keep_best=true")
