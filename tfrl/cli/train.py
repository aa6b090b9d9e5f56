"""`tfrl train`."""

from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import (
    Parser,
    Report,
    add_env_arguments,
    assignments,
    describe_evaluation,
    seed_list,
    whole_number,
)
from tfrl.errors import InputError, TfrlError

_FIXED_BY_THE_RUN = ("algo", "env_arg", "seed", "seeds", "preset", "config", "set", "backend", "init", "out")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--algo", help="the algorithm (default: ppo)")
    add_env_arguments(parser, "the algorithm's own")
    parser.add_argument("--steps", type=whole_number(1), metavar="N", help="environment steps in all")
    seeding = parser.add_mutually_exclusive_group()
    seeding.add_argument("--seed", type=whole_number(0), metavar="N", help="(default: 0)")
    seeding.add_argument("--seeds", type=seed_list, metavar="0-9", help="a run for each, on all cores; also 1,4,7-9")
    parser.add_argument("--preset", metavar="NAME", help="'original', 'default', or an environment's id")
    parser.add_argument("--config", metavar="FILE.yaml", help="a file like RUN/config.yaml; flags override it")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting, as YAML")
    parser.add_argument("--backend", choices=["auto", "compiled", "host"], help="(default: auto)")
    parser.add_argument("--device", metavar="D", help="cpu, gpu, gpu:1, or for ppo a list (default: a GPU if present)")
    parser.add_argument("--init", metavar="RUN", help="start from this run's weights and normaliser")
    parser.add_argument("--resume", metavar="RUN", help="continue this run from its newest checkpoint")
    parser.add_argument("--out", metavar="RUN", help="the run's folder (default: a new one in runs/)")
    parser.add_argument("--export", metavar="MODEL_DIR", help="afterwards, export to ONNX and SavedModel here")


def run(options: Namespace) -> Report:
    from tfrl.config import request
    from tfrl.export.publishing import check_model_folder
    from tfrl.run import groups
    from tfrl.run.stored import load_run
    from tfrl.run.training import configure, start
    from tfrl.training.cluster import Cluster

    cluster = Cluster(options.device)
    is_group = options.seeds or (options.resume is not None and groups.is_group(Path(options.resume)))
    if options.export is not None:
        if is_group:
            raise InputError("--export takes one run. Train the seeds, then export one of them with tfrl export.")
        check_model_folder(Path(options.export))
    if is_group and cluster.workers > 1:
        raise InputError("--seeds uses the cores of one machine. Unset TF_CONFIG, or train one seed.")
    if options.resume is not None:
        for name in _FIXED_BY_THE_RUN:
            if getattr(options, name) not in (None, []):
                flag = f"--{name.replace('_', '-')}"
                raise InputError(f"--resume keeps the run's config, so it takes no {flag}. To change it, use --init.")
        if is_group:
            return groups.train(Path(options.resume), options.env, options.steps, options.device)
        trained = load_run(options.resume, options.env).resume(options.steps, device=options.device)
    else:
        flags = {name: getattr(options, name) for name in ("algo", "steps", "seed", "backend")}
        flags |= {"env_args": assignments(options.env_arg, "--env-arg"), "settings": assignments(options.set, "--set")}
        asked = request(flags), options.env, options.preset, options.config, options.init
        if is_group:
            return groups.train(
                groups.create(*configure(*asked), options.seeds, options.out), None, None, options.device
            )
        trained = start(*asked, options.out, options.device)

    result = {"run": str(trained.path), **trained.result}
    text = f"{trained.path}: {result['env_steps']:,} steps, {describe_evaluation(result)}"
    if options.export is not None and cluster.is_chief:
        try:
            result["version"] = str(trained.export(options.export))
        except TfrlError as error:
            raise type(error)(f"{error} The run is safe in {trained.path}; export it with tfrl export.") from error
        text += f"\nExported to {result['version']}"
    return result, text
