"""Where training runs: on one device, on several under MirroredStrategy, or on the workers that TF_CONFIG lists."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

from tfrl.support.errors import InputError


class Cluster:
    """Reading the request loads no TensorFlow. `entered` must come before TensorFlow's first operation."""

    def __init__(self, device: str | None = None, owns_process: bool = False) -> None:
        self._owns_process = owns_process
        self._asked = [] if device is None else [_device_name(part, device) for part in device.split(",")]
        if len(set(self._asked)) < len(self._asked):
            raise InputError(f"--device {device} names a device twice. Name each once.")
        self.workers, self.index = _read_tf_config()
        if self.workers > 1 and self._asked not in ([], ["/device:CPU:0"]):
            raise InputError(
                "Under TF_CONFIG each worker uses all its GPUs, or with --device cpu none. To choose among them, set "
                "CUDA_VISIBLE_DEVICES."
            )
        self.is_chief = self.index == 0
        self.is_replicated = self.workers > 1 or len(self._asked) > 1

    @contextmanager
    def entered(self) -> Iterator[None]:
        if not (self._asked or self.is_replicated):  # TensorFlow takes the first GPU, if there is one
            yield
            return
        import tensorflow as tf

        self._configure(tf)
        with nullcontext(self.strategy) if self.is_replicated else tf.device(self._asked[0]):
            yield

    def use_one_thread(self) -> None:
        """One thread, and fewer copies. TensorFlow cannot undo either, so the process must end with the run."""
        if self._owns_process and "TF_NUM_INTRAOP_THREADS" not in os.environ:
            import tensorflow as tf

            with suppress(RuntimeError):  # the environment has started TensorFlow already
                tf.config.threading.set_intra_op_parallelism_threads(1)
                os.environ.setdefault("XLA_FLAGS", "--xla_cpu_copy_insertion_use_region_analysis=true")

    @cached_property
    def strategy(self) -> Any:
        import tensorflow as tf

        if self.workers > 1:
            return tf.distribute.MultiWorkerMirroredStrategy()
        has_nccl = all("GPU" in name for name in self._asked)
        return tf.distribute.MirroredStrategy(self._asked, None if has_nccl else tf.distribute.ReductionToOneDevice())

    @property
    def devices(self) -> Sequence[str]:
        """Those of this process's replicas."""
        return self.strategy.extended.worker_devices

    def mean(self, local: Sequence[Any]) -> Sequence[Any]:
        """From a tensor of each local replica to the mean over all replicas, on each local device."""
        value = self._per_replica(local)
        return self.strategy.experimental_local_results(self.strategy.extended.reduce_to("MEAN", value, value))

    def gather(self, local: Sequence[Any], axis: int) -> Any:
        shape = local[0].shape.as_list()
        shape[axis] *= self.strategy.num_replicas_in_sync
        gathered = self.strategy.gather(self._per_replica(local), axis)
        gathered.set_shape(shape)
        return gathered

    def _per_replica(self, local: Sequence[Any]) -> Any:
        remaining = iter(local)
        return self.strategy.experimental_distribute_values_from_function(lambda _: next(remaining))

    def _configure(self, tf: Any) -> None:
        with suppress(RuntimeError):  # TensorFlow has begun already, with the devices that it has
            if self._asked and all("CPU" in name for name in self._asked):
                tf.config.set_visible_devices([], "GPU")
                count = 1 + max(int(name.rpartition(":")[2]) for name in self._asked)
                copies = [tf.config.LogicalDeviceConfiguration()] * count
                tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], copies)
        if self.workers == 1:
            found = [device.name for device in tf.config.list_logical_devices()]
            for name in (name for name in self._asked if name not in found):
                listed = ", ".join(_short(one) for one in found)
                hint = "A GPU needs tensorflow[and-cuda] and a driver" if "GPU" in name else "Use a new process"
                raise InputError(f"TensorFlow has no device {_short(name)} here, only {listed}. {hint}.")


def _short(name: str) -> str:
    return name.removeprefix("/device:").lower()


def _device_name(text: str, whole: str) -> str:
    if not (match := re.fullmatch(r"/?(?:DEVICE:)?(CPU|GPU|CUDA)(?::(\d{1,3}))?", text.strip().upper())):
        raise InputError(f"Cannot read the device {whole!r}. Write cpu, gpu, gpu:1, or a list such as gpu:0,gpu:1.")
    return f"/device:{match[1].replace('CUDA', 'GPU')}:{int(match[2] or 0)}"


def _read_tf_config() -> tuple[int, int]:
    """The number of workers, and this one's place among them, a chief's being 0."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not (cluster := config.get("cluster")):
            return 1, 0
        if others := cluster.keys() - {"chief", "worker"}:
            raise ValueError(f"tfrl has no use for {', '.join(others)}")
        tasks = [(kind, index) for kind in ("chief", "worker") for index in range(len(cluster.get(kind, [])))]
        return len(tasks), tasks.index((config["task"]["type"], int(config["task"]["index"])))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        raise InputError(f"Cannot use TF_CONFIG ({error!r}). Unset it, or write it as {example}") from error
