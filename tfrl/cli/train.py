"""`tfrl train`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from tfrl.cli.parsing import (
    CONFIG_FLAGS,
    Parser,
    Report,
    add_config_arguments,
    describe_evaluation,
    fallback_of,
    refuse_beside_resume,
    request_of,
    seed_list,
    whole_number,
)
from tfrl.support.errors import InputError, TfrlError


def add_arguments(parser: Parser) -> None:
    add_config_arguments(parser)
    seeding = parser.add_mutually_exclusive_group()
    seeding.add_argument("--seed", type=whole_number(0), metavar="N", help="(default: 0)")
    seeding.add_argument("--seeds", type=seed_list, metavar="0-9", help="a run for each, on all cores; also 1,4,7-9")
    parser.add_argument("--device", metavar="D", help="cpu, gpu, gpu:1, or for ppo a list (default: a GPU if present)")
    parser.add_argument("--init", metavar="RUN", help="start from this run's weights and normaliser")
    parser.add_argument("--resume", metavar="RUN", help="continue this run from its newest checkpoint")
    parser.add_argument("--out", metavar="RUN", help="the run's folder (default: a new one in runs/)")
    parser.add_argument("--fallback", metavar="VALUE", help="the safe action for a failed sensor, such as 0 or [0,5]")
    parser.add_argument("--export", metavar="MODEL_DIR", help="afterwards, export the policy here")
    parser.add_argument(
        "--format", nargs="+", action="extend", metavar="NAME", help="of --export (default: onnx and savedmodel)"
    )


def run(options: Namespace) -> Report:
    from tfrl.experiments import groups
    from tfrl.experiments.planning import make_plan
    from tfrl.experiments.run import load_run
    from tfrl.experiments.training import resume, start
    from tfrl.export.options import ExportOptions
    from tfrl.export.publishing import check_model_folder
    from tfrl.training.cluster import Cluster

    cluster = Cluster(options.device, options.owns_process)
    is_group = options.seeds or (options.resume is not None and groups.is_group(Path(options.resume)))
    if options.export is not None:
        if is_group:
            raise InputError("--export takes one run. Train the seeds, then export one of them with tfrl export.")
        check_model_folder(Path(options.export))
        ExportOptions.of(options.format)  # so that a missing compiler shows before training
    elif options.format:
        raise InputError("--format says what --export writes. Add --export MODEL_DIR, or drop it.")
    if is_group and cluster.workers > 1:
        raise InputError("--seeds uses the cores of one machine. Unset TF_CONFIG, or train one seed.")
    if options.resume is not None:
        hint = "start a new run; with the same algorithm and network, --init RUN keeps the weights"
        refuse_beside_resume(
            options, (*CONFIG_FLAGS, "seeds", "init", "out", *(() if options.export else ("fallback",))), hint
        )
        if is_group:
            return groups.train(Path(options.resume), options.env, options.steps, options.device)
        resume(load_run(options.resume, options.env), options.steps, cluster)
        trained = load_run(options.resume, options.env)
    else:
        request = replace(request_of(options), init=options.init, out=options.out, cluster=cluster)
        if options.fallback is not None:
            request = replace(request, settings={**request.settings, "fallback": fallback_of(options.fallback)})
        if is_group:
            return groups.start(make_plan(request), options.seeds, options.device)
        trained = load_run(start(request), options.env)

    if not cluster.is_chief:  # which may still be evaluating
        return {"run": str(trained.path)}, f"{trained.path}: this worker has finished, and the chief has the result."
    result = {"run": str(trained.path), **trained.result}
    has_played = "mean_return" in result
    outcome = describe_evaluation(result) if has_played else "cloned from the logs. No episode has been played."
    text = f"{trained.path}: {result['env_steps']:,} steps, {outcome}"
    if options.export is not None:
        try:
            chosen = {"formats": options.format, "offline": not has_played, "fallback": fallback_of(options.fallback)}
            result["version"] = str(trained.export(options.export, **chosen))
        except TfrlError as error:
            raise type(error)(f"{error}\nThe run is safe in {trained.path}; export it with tfrl export.") from error
        text += f"\nExported to {result['version']}"
    return result, text
