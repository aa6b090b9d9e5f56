"""The evaluation that ends a run."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.config import registry
from tfrl.config.resolution import Config
from tfrl.envs.conditions.source import Conditioned
from tfrl.experiments import folder, stored_inputs
from tfrl.experiments.comparing import POLICY, Asked, Outputs, compare
from tfrl.experiments.evidence.trials import Play, Player
from tfrl.experiments.evidence.violations import count_text, episodes_for, judged_in, violations_text
from tfrl.specs import ranges
from tfrl.specs.recording import Recorder
from tfrl.specs.spaces import Arrays
from tfrl.support.scores import Score, gap_to_training
from tfrl.support.text import say
from tfrl.training.evaluation import FINAL_SEED, Evaluation, evaluate

if TYPE_CHECKING:
    from tfrl.agents.base import Agent
    from tfrl.agents.building import StagedAgent
    from tfrl.training.loop import RunLoop


def report(
    path: Path, config: Config, loop: "RunLoop", staged: "StagedAgent", conditioned: Conditioned, seen: ranges.Ranges
) -> None:
    """`seen` are the ranges of training's readings."""
    agent, policy, settings = staged.agent, loop.policy, config.settings
    source, limits = conditioned.nominal, conditioned.limits
    copies = source.copies_for_evaluation(settings.num_envs)

    def play(plants: Conditioned = source, episodes: int = settings.eval_episodes) -> tuple[Evaluation, Recorder]:
        """No bounds are checked here. They will be wide enough for these episodes, which comes to the same."""
        if staged.pipeline.spec.about:
            staged.policy.encoder.ignore_constants()
        recorder = Recorder(policy, policy.contract, stored_inputs.room_for(policy.contract))
        return evaluate(recorder, policy.contract, plants.make, episodes, FINAL_SEED, copies), recorder

    loop.use_best_model()
    evaluation, recorder = play()
    result: dict[str, Any] = {"env_steps": loop.env_steps, "steps_per_second": loop.steps_per_second}
    if loop.start and (cost := source.cost_metric):
        with _weights(agent, loop.start.arrays):
            before = evaluation if loop.best is loop.start else play()[0]
        result["before"] = before.summary()
        say(f"On the final episodes, the starting weights have a {cost} of {before.metrics[cost]:.4g}")
    seen = ranges.union(policy.contract.spec, seen, recorder.ranges)
    result |= evaluation.summary()
    if conditioned.mismatch or limits:
        episodes = episodes_for(limits, settings.eval_episodes, loop.statistics.episodes)
        if limits:
            say(f"Counting how often the policy breaks a limit, on {episodes:,} episodes")
        judged, their_recorder = play(conditioned, episodes)
        seen = ranges.union(policy.contract.spec, seen, their_recorder.ranges)
        result |= {"varied": judged.summary()} if conditioned.mismatch else {}
        result |= {"limits": limits.summary(judged.episode_metrics)} if limits else {}
    stored_inputs.write(path, policy, policy.contract, recorder.recording(), seen)
    if settings.keep_best:
        result["best_step"] = loop.best.step if loop.best else loop.env_steps
    if source.examiner:
        result |= _examined(
            path, source, evaluation, partial(evaluate, policy, policy.contract, seed=FINAL_SEED, copies=copies)
        )
    elif source.baselines:
        from tfrl.training.baselines import compare_with_baselines

        result["baselines"] = compare_with_baselines(source, config.algo, evaluation, path)
    if own_report := registry.find(config.algo).report:
        result |= pkgutil.resolve_name(own_report)(agent, source, path)
    if objection := source.objection_to(judged_in(result)["metrics"]):
        result["objection"] = objection
    result |= {"for_manifest": dict(source.for_manifest)} if source.for_manifest else {}
    result |= {"caveat": source.caveat} if source.caveat else {}
    if source.scales_rewards:
        result["training_rewards_are_scaled"] = True
    folder.write_result(path, result)
    if not loop.has_learned():
        say("note: This run cannot be exported as it is. It made no update, so train it for longer than its warm-up.")
    if limits and result["limits"]["met"]:
        say(f"{count_text(result['limits'])} episodes broke a limit, which is within the allowed rate")
    elif limits:
        say(f"note: This run cannot be exported as it is. {violations_text(result['limits'])}")
    if result.get("objection"):
        say(f"note: This run cannot be exported as it is. {result['objection']}")
    final, statistics = comparable_with_training(result), loop.statistics
    if final and (gap := gap_to_training(final, statistics.first_returns, statistics.recent_returns)):
        say(f"note: This run cannot be exported as it is. {gap}")


def _examined(path: Path, source: Conditioned, final: Evaluation, play: Play) -> dict[str, Any]:
    """Plays the baselines and the stress trials on the final episodes, and writes the report."""
    episodes = len(final.returns)
    say(f"Playing the baselines on the same {episodes} held-out episodes")
    outputs = Outputs(plot=path / "report.png", report=path / "report.html")
    asked = Asked(episodes, FINAL_SEED, source.baselines, outputs, stress=True)
    facts = ["Those episodes took no part in training, or in choosing the policy."]
    _, summary = compare(Player(POLICY, play, lambda _: final), source.plain, asked, facts=facts)
    return {
        key: summary[key]
        for key in ("baselines", "objection", "cost_label", "remarks", "tables", "stress")
        if key in summary
    }


def comparable_with_training(result: Mapping[str, Any]) -> Score | None:
    """The final score on the plants, and in the units, of training's own returns."""
    return None if result.get("training_rewards_are_scaled") else Score.stored_in(judged_in(result))


@contextmanager
def _weights(agent: "Agent", arrays: Arrays) -> Iterator[None]:
    """Gives the agent other weights for a while."""
    from tfrl.training.checkpoints import assign, snapshot

    own = snapshot(agent.model_state())
    assign(agent.model_state(), arrays)
    yield
    assign(agent.model_state(), own)
