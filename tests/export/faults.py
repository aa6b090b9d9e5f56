"""Ways to write a wrong file, which verification must refuse."""

import contextlib
from unittest import mock

import numpy as np
import tensorflow as tf

import tfrl
from tfrl.export.formats import litert_format, onnx_format, savedmodel_format
from tfrl.policy.actions import ActionCodec
from tfrl.policy.encoding import Encoder
from tfrl.policy.stages.stacking import FrameStack
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec

WRITERS = {"onnx": onnx_format, "savedmodel": savedmodel_format, "litert": litert_format}
RANDOM_WEIGHTS = ["edited", "return"]  # the checks that rightly notice them


def weight_changed(policy):
    kernel = policy.head.actor.dense[-2].kernel
    values = kernel.numpy()
    values[1, 7] += 0.05
    kernel.assign(values)


def normaliser_dropped(policy):
    policy.encoder = Encoder(policy.spec, normalize=False)


def state_not_fed_back(policy):
    stage = policy.pipeline.find(FrameStack)
    observe = stage.observe
    stage.observe = lambda inputs, memory: observe(inputs, memory | {"frames": 0 * memory["frames"]})


def mask_ignored(policy):
    policy.codec.legal = lambda inputs: inputs["action_mask"] < np.inf


def bounds_swapped(policy):
    decode = policy.codec.decode
    policy.codec.decode = lambda unit, chosen: decode(-unit, chosen)


def rescaling_dropped(policy):
    policy.codec = ActionCodec(EnvSpec(policy.spec.observation, spaces.box(-1, 1, (1,))))


def clipping_dropped(policy):
    policy.codec.decode = lambda unit, _: {"action": 2 * unit}


def rows_mixed(policy):
    head = policy.head
    policy.head = lambda features, *rest: head(features + 0.01 * (features - tf.reduce_mean(features, 0)), *rest)


def bounds_unchecked(policy):
    return policy.guarded(policy.pipeline.safeguards._replace(valid_range=None))


def held_without_end(policy):
    return policy.guarded(policy.pipeline.safeguards._replace(hold_steps=None))


def other_safe_action(policy):
    return policy.guarded(policy.pipeline.safeguards._replace(safe_action=[0.5]))


@contextlib.contextmanager
def writing_wrongly(name, fault, run):
    """Meanwhile the format `name` is written from a copy of the run's policy that has the fault."""
    write = WRITERS[name].write

    def write_wrongly(_, job):
        policy = tfrl.load_run(run.path).model
        return write(fault(policy) or policy, job)

    with mock.patch.object(WRITERS[name], "write", write_wrongly):
        yield


def randomize(run, seed):
    """Gives the run another policy. With discrete actions, their scores differ by about one rounding error."""
    rng, last = np.random.default_rng(seed), run.model.head.actor.dense[-1]
    kernel = rng.normal(0, 0.3, last.kernel.shape)
    last.kernel.assign(np.float32(kernel[:, :1] + 1e-7 * kernel if run.spec.choices else kernel))
    last.bias.assign(0 * last.bias)
