"""The evaluation that ends a run, and what explains a score that differs from those seen in training."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.config import registry
from tfrl.config.resolution import Config
from tfrl.envs.source import EnvSource
from tfrl.experiments import folder, stored_inputs
from tfrl.specs.recording import Recorder
from tfrl.specs.spaces import Arrays
from tfrl.support.scores import Score
from tfrl.support.text import say, shell_line
from tfrl.training.evaluation import FINAL_SEED, Evaluation, evaluate

if TYPE_CHECKING:
    from tfrl.agents.base import Agent
    from tfrl.agents.building import StagedAgent
    from tfrl.training.loop import RunLoop


def report(path: Path, config: Config, loop: "RunLoop", staged: "StagedAgent", source: EnvSource) -> None:
    from tfrl.policy.tracing import TracedPolicy

    agent, policy, settings = staged.agent, TracedPolicy(staged.policy), config.settings
    copies = source.copies_for_evaluation(settings.num_envs)

    def play() -> tuple[Evaluation, Recorder]:
        recorder = Recorder(policy, stored_inputs.room_for(policy.contract))
        return evaluate(recorder, policy.contract, source.make, settings.eval_episodes, FINAL_SEED, copies), recorder

    loop.use_best_model()
    evaluation, recorder = play()
    result: dict[str, Any] = {"env_steps": loop.env_steps, "steps_per_second": loop.steps_per_second}
    if loop.start and (cost := source.cost_metric):
        with _weights(agent, loop.start.arrays):
            before, recorder_before = (evaluation, recorder) if loop.best is loop.start else play()
        result["before"] = before.summary()
        say(f"On the final episodes, the starting weights have a {cost} of {before.metrics[cost]:.4g}")
        start_is_better = before.metrics[cost] < evaluation.metrics[cost]
        if start_is_better:
            say(f"The trained policy's is {evaluation.metrics[cost]:.4g}, so the run keeps the starting weights")
            loop.use_starting_model()
            evaluation, recorder = before, recorder_before
    stored_inputs.write(path, policy.contract, recorder.recording())
    result |= evaluation.summary()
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


@contextmanager
def _weights(agent: "Agent", arrays: Arrays) -> Iterator[None]:
    """Gives the agent other weights for a while."""
    from tfrl.training.checkpoints import assign, snapshot

    own = snapshot(agent.model_state())
    assign(agent.model_state(), arrays)
    yield
    assign(agent.model_state(), own)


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
    causes = "played other episodes, and explored" if config.settings.eval_sampled else "played other episodes"
    say(
        f"note: The {'best' if config.settings.keep_best else 'last'} periodic evaluation scored {periodic:.4g}, and "
        f"the final one {final.mean_return:.4g}. The periodic one {causes}, so that choosing a policy by it cannot "
        "flatter the final score. More eval_episodes leave less to chance."
    )
