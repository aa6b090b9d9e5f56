"""The evaluation that ends a run, and what explains a score that differs from those seen in training."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfrl.config import registry
from tfrl.config.resolution import Config
from tfrl.envs.source import EnvSource
from tfrl.experiments import folder, stored_inputs
from tfrl.specs.recording import Recorder
from tfrl.support.scores import Score
from tfrl.support.text import say, shell_line
from tfrl.training.evaluation import FINAL_SEED, Evaluation, evaluate

if TYPE_CHECKING:
    from tfrl.agents.base import Agent
    from tfrl.training.loop import RunLoop


class Floor(NamedTuple):
    """How a run's start did on the final episodes. The run hands over nothing that does worse there."""

    evaluation: Evaluation
    cost: str  # the metric that decides

    def is_above(self, other: Evaluation) -> bool:
        return self.evaluation.metrics[self.cost] < other.metrics[self.cost]


def report(
    path: Path, config: Config, loop: "RunLoop", agent: "Agent", source: EnvSource, floor: Floor | None = None
) -> None:
    from tfrl.policy.tracing import TracedPolicy

    loop.use_best_model()
    policy, settings = TracedPolicy(agent.policy), config.settings
    copies = source.copies_for_evaluation(settings.num_envs)
    recorder = Recorder(policy, stored_inputs.room_for(policy.contract))
    evaluation = evaluate(recorder, policy.contract, source.make, settings.eval_episodes, FINAL_SEED, copies)
    stored_inputs.write(path, policy.contract, recorder.recording())
    if floor and floor.is_above(evaluation):
        say(f"On the final episodes its {floor.cost} is worse than the start's, so the run keeps the start")
        loop.use_starting_model()
        evaluation = floor.evaluation
    result = {"env_steps": loop.env_steps, "steps_per_second": loop.steps_per_second, **evaluation.summary()}
    if loop.best:
        result["best_step"] = loop.best.step
    if source.baselines:
        from tfrl.training.baselines import compare_with_baselines

        result["baselines"] = compare_with_baselines(source, config.algo, evaluation, path)
    if own_report := registry.find(config.algo).report:
        result |= pkgutil.resolve_name(own_report)(agent, source, path)
    folder.write_result(path, result)
    final = Score.of(evaluation.returns)
    if loop.recent_returns:
        _explain_training_gap(Score.of(loop.recent_returns), final, path)
    if periodic := loop.latest_evaluation:
        _explain_periodic_gap(loop.best.mean_return if loop.best else float(periodic.returns.mean()), final, config)


def _explain_training_gap(training: Score, final: Score, path: Path) -> None:
    if not training.is_far_from(final):
        return
    gap = (
        f"note: The last training episodes scored {training.mean_return:.4g}, and the final policy scores "
        f"{final.mean_return:.4g}. Training explores and averages over earlier policies, while the final policy, "
        "which is the one exported, always takes its best action."
    )
    if final.mean_return < training.mean_return:
        gap += (
            f" To tell the two causes apart, run: {shell_line('tfrl', 'evaluate', path, '--sampled')}\n"
            "If that scores as training did, the policy leans on its randomness: train for longer, or let it "
            "see what it lacks, such as its last action or earlier frames. If not, it got worse late in the run: "
            "train again with --set keep_best=true."
        )
    say(gap)


def _explain_periodic_gap(periodic: float, final: Score, config: Config) -> None:
    if abs(periodic - final.mean_return) <= 0.1 * abs(final.mean_return):
        return
    causes = "played other episodes" + ", and explored" * config.settings.eval_sampled
    say(
        f"note: The {'best' if config.settings.keep_best else 'last'} periodic evaluation scored {periodic:.4g}, and "
        f"the final one {final.mean_return:.4g}. The periodic one {causes}, so that choosing a policy by it cannot "
        "flatter the final score. More eval_episodes leave less to chance."
    )
