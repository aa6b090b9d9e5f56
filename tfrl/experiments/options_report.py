"""What a finished options run leaves behind: its options as a file, a table of their use, and two pictures."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.options import storage
from tfrl.agents.options.agent import Options
from tfrl.agents.options.transfer import take_options
from tfrl.envs.source import EnvSource
from tfrl.specs.env import zeros
from tfrl.support.text import say, table
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.rollout import Tensors

_MOST_WALKS, _STEPS = 8, 500


def report(agent: Options, source: EnvSource, run: Path) -> dict[str, Any]:
    runs, steps = agent.memory.runs.numpy().tolist(), agent.memory.steps_run.numpy().tolist()
    usage = [
        {
            "name": name,
            "runs": runs[slot],
            "duration": steps[slot] / max(runs[slot], 1),
            "share": steps[slot] / sum(steps),
        }
        for slot, name in enumerate(agent.slots.names)
    ]
    rows = [[one["name"], f"{one['runs']:,}", f"{one['duration']:.1f}", f"{one['share']:.0%}"] for one in usage]
    say(table(["slot", "runs in training", "mean duration", "share of steps"], rows))
    if agent.slots.count:
        storage.write(run / storage.FILE_NAME, take_options(agent.policy, agent.options))
    if agent.slots.count and agent.settings.pictures:
        from tfrl.agents.options.pictures import draw

        draw_map = source.compiled.draw_map if source.compiled and agent.encoder.plane == [0, 1] else None
        with_options, without = _random_walks(agent, source)
        draw(agent, with_options, without, draw_map, run)
        say(f"Drew {run / 'options.png'} and {run / 'coverage.png'}")
    return {"options": usage}


def _random_walks(agent: Options, source: EnvSource) -> list[Tensors]:
    """Uniform choices among the primitive slot and the options, then without options, as arrays [time, copies, ...]."""

    @compiled
    def act(inputs: Tensors, state: tf.Tensor, time: tf.Tensor, use_options: tf.Tensor) -> Any:
        return agent.explore(inputs, state, seeds.fold(seeds.root(0, 0), time), tf.constant(True), use_options)

    walks, copies = [], min(_MOST_WALKS, source.copies_for_evaluation(agent.settings.num_envs))
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(source.make())) for _ in range(copies)]
        for use_options in (True, False):
            walk = zeros(source.spec.policy_inputs, (_STEPS, copies))
            option, age, last = np.zeros((3, _STEPS, copies))
            state = np.zeros((copies, agent.state_size), np.float32)
            shown = [env.reset(seed) for seed, env in enumerate(envs)]
            for time in range(_STEPS):
                for name, values in walk.items():
                    values[time] = [one[name] for one in shown]
                inputs = {name: values[time] for name, values in walk.items()}
                action, state, _ = tf.nest.map_structure(
                    np.array, act(inputs, state, np.int64(time), np.bool_(use_options))
                )
                option[time], age[time] = state[:, 0], state[:, 1]
                for row, env in enumerate(envs):
                    outcome = env.step({name: values[row] for name, values in action.items()})
                    shown[row] = env.reset(None) if outcome.last else outcome.inputs
                    state[row] *= not outcome.last
                    last[time, row] = outcome.last
            walks.append(walk | {"option": option, "age": age, "last": last})
    return walks
