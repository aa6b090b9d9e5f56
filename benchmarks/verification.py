"""Whether verification and the gate refuse every wrong export, and no right one.

python -m benchmarks.verification [--exports 10] [--quantize none int8 float16]
"""

import argparse
import contextlib
import io
import itertools
import signal
import sys
import tempfile
from unittest import mock

import numpy as np
import tensorflow as tf

import tfrl
from benchmarks import awkward
from tfrl.export.formats import litert_format, onnx_format, savedmodel_format
from tfrl.policy.actions import ActionCodec
from tfrl.policy.encoding import Encoder
from tfrl.policy.stages.stacking import FrameStack
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec
from tfrl.support.text import table

WRITERS = {"onnx": onnx_format, "savedmodel": savedmodel_format, "litert": litert_format}
RANDOM_WEIGHTS = ["edited", "return"]  # the checks that rightly notice them
AWKWARD = {
    "chaotic": awkward.Rotor,
    "chaotic, with a fixed start": awkward.FixedStart,
    "unseeded noise": awkward.UnseededNoise,
    "near ties": awkward.NearTies,
    "5,000 steps an episode": awkward.LongEpisodes,
}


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


def refusal_of(run, after=None, **options):
    """`after` is a run whose export is the folder's newest version."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        if after:
            after.export(folder, formats=["onnx"])
        try:
            run.export(folder, **options)
        except tfrl.VerificationError as error:
            return str(error)
    return None


def randomize(run, seed):
    """Gives the run another policy. With discrete actions, their scores differ by about one rounding error."""
    rng, last = np.random.default_rng(seed), run.model.head.actor.dense[-1]
    kernel = rng.normal(0, 0.3, last.kernel.shape)
    last.kernel.assign(np.float32(kernel[:, :1] + 1e-7 * kernel if run.spec.choices else kernel))
    last.bias.assign(0 * last.bias)


def wrong_rows(folder, kinds):
    pendulum = tfrl.fit("ppo", "Pendulum-v1", frame_stack=2, out=f"{folder}/pendulum")
    taxi = tfrl.fit("ppo", "Taxi-v4", steps=10_000, eval_episodes=4, out=f"{folder}/taxi")
    faults = dict.fromkeys([weight_changed, normaliser_dropped, state_not_fed_back], pendulum) | {mask_ignored: taxi}
    faults |= dict.fromkeys([bounds_swapped, rescaling_dropped, clipping_dropped, rows_mixed], pendulum)
    limited = tfrl.fit("ppo", "Pendulum-v1", max_action_change=2, out=f"{folder}/limited")
    faults |= dict.fromkeys([bounds_unchecked, held_without_end, other_safe_action], limited)
    for fault, run in faults.items():
        cells = []
        for kind in kinds:
            refused, names = 0, ["onnx", "litert"] if kind else list(WRITERS)
            for name in names:
                with writing_wrongly(name, fault, run):
                    refused += bool(refusal_of(run, formats=[name], quantize=kind))
            cells.append(f"{refused} of {len(names)}")
        yield [f"wrong: {fault.__name__.replace('_', ' ')}", *cells]


def right_rows(folder, kinds, exports):
    for label, env in AWKWARD.items():
        run, cells = tfrl.fit("ppo", env, steps=2048, eval_episodes=1, out=f"{folder}/{env.__name__}"), []
        for kind in kinds:
            options = {"formats": ["onnx", "litert"] if kind else list(WRITERS), "quantize": kind}
            options |= {"force": RANDOM_WEIGHTS}
            options |= {"episodes": 8} if env is awkward.LongEpisodes else {}
            refused = 0
            for seed in range(exports):
                randomize(run, seed)
                if refusal := refusal_of(run, **options):
                    refused += 1
                    print(f"{label}, policy {seed}: {refusal}", file=sys.stderr)
            cells.append(f"{refused} of {exports}")
        print(label, cells, file=sys.stderr)
        yield [f"right: {label}", *cells]


class PressCtrlC(tfrl.Callback):
    def on_log(self, row):
        signal.raise_signal(signal.SIGINT)


def gate_rows(folder):
    """Each file equals its policy, and only the named check can know what is wrong."""
    paths = (f"{folder}/{number}" for number in itertools.count())

    def fit(algo="ppo", env=awkward.Follow, **settings):
        return tfrl.fit(algo, env, out=next(paths), **{"steps": 20_000} | settings)

    good, edited = fit(), fit(seed=1)
    weight_changed(edited.model)
    with contextlib.suppress(KeyboardInterrupt):
        tfrl.fit("ppo", awkward.Follow, out=f"{folder}/stopped", callbacks=[PressCtrlC()])
    cases = {
        "unfinished": (tfrl.load_run(f"{folder}/stopped"), {}),
        "untrained": (fit("td3", steps=64, warmup_steps=1000), {}),
        "edited": (edited, {}),
        "exploration": (fit(env=awkward.Dither), {}),
        "limits": (fit(limits={"effort": [2, None]}), {}),
        "return": (tfrl.load_run(good.path, env_args={"sign": -1}), {}),
        "safeguards": (good, {"after": good, "check_bounds": False}),
        "meaning": (fit(env_args={"centre": 273}), {"after": good}),
        "worse": (fit(steps=1, learning_rate=1e-6), {"after": good}),
    }
    for check, (run, options) in cases.items():
        yield [
            f"wrong: {check}",
            f"{int(f'--force {check}.' in str(refusal_of(run, formats=['onnx'], **options)))} of 1",
        ]
    refusal = refusal_of(fit(env=awkward.Gusts, steps=100_000), formats=["onnx"], quantize="int8")
    yield ["right: rare readings in int8", f"{int(bool(refusal))} of 1"]
    refusals = [refusal_of(fit(seed=seed), formats=["onnx"], after=good) for seed in range(2, 7)]
    yield ["right: another seed follows the first", f"{sum(map(bool, refusals))} of {len(refusals)}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exports", type=int, default=10, help="of each awkward task, each with another policy")
    parser.add_argument("--quantize", nargs="+", default=["none", "int8", "float16"])
    options = parser.parse_args()
    kinds = [None if kind == "none" else kind for kind in options.quantize]
    with tempfile.TemporaryDirectory() as folder:
        rows = [*wrong_rows(folder, kinds), *right_rows(folder, kinds, options.exports)]
        print(table(["exports refused", *options.quantize], rows), flush=True)
        print(table(["exports refused by the gate", ""], list(gate_rows(folder))))


if __name__ == "__main__":
    main()
