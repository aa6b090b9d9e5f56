"""A model on TF Serving as a policy function, with retries and one version for each episode."""

import json
import re
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from tfrl.runtime.manifest import DESCRIPTION_SIGNATURE, POLICY_SIGNATURE, Manifest, describe
from tfrl.runtime.transports import Address, Grpc, Rest, Signatures, Unavailable
from tfrl.specs import spaces
from tfrl.specs.contract import SCORES, STATE, VALID, Contract
from tfrl.specs.env import MASK, EnvSpec, TensorInfo
from tfrl.specs.spaces import Arrays, Space, joined, row_count, rows_of
from tfrl.support.errors import InputError, ServerError

_Result = TypeVar("_Result")
_MOST_ROWS = 1024  # in one request, until a server that batches names a lower limit


class ServedModel:
    def __init__(self, url: str, timeout: float, retries: int) -> None:
        if not timeout > 0 or retries < 0:
            raise InputError("timeout must be above 0 seconds, and retries at least 0.")
        address = Address.parse(url)
        self._url, self._retries = url, retries
        self._transport = (Rest if address.scheme.startswith("http") else Grpc)(address, timeout)
        self._pinned: int | None = None
        self._most_rows = _MOST_ROWS
        self.manifest = self._read_manifest()

    def __call__(self, inputs: Arrays) -> Arrays:
        # A state means something only to the weights that made it, so an episode stays on its first version.
        if STATE in inputs and self._pinned is None:
            self._pinned = self._attempt(self._transport.metadata)[0]

        def predict(rows: slice) -> Arrays:
            outputs = self._transport.predict(POLICY_SIGNATURE, rows_of(inputs, rows), self._pinned)
            return {name: outputs[name].astype(info.dtype) for name, info in self.manifest.contract.outputs.items()}

        size = self.manifest.batch_size or self._most_rows
        starts = range(0, row_count(inputs), size)
        try:
            return joined([self._attempt(partial(predict, slice(start, start + size))) for start in starts])
        except ServerError as error:
            limit = re.search(r"larger than maximum input batch size (\d+)", str(error))
            if not limit or self.manifest.batch_size or not 0 < int(limit[1]) < size:
                raise
            self._most_rows = int(limit[1])
            return self(inputs)

    def release_version(self) -> None:
        self._pinned = None

    def _attempt(self, request: Callable[[], _Result]) -> _Result:
        """Requests change nothing on the server, so they are safe to repeat."""
        failures = 0
        while True:
            try:
                return request()
            except Unavailable as error:
                failures += 1
                if failures > self._retries:
                    hint = "Check the address and the server. If it is only busy, raise timeout or retries."
                    raise ServerError(f"{self._url} failed {failures} time(s); last: {error}. {hint}") from error
                time.sleep(min(0.1 * 2 ** (failures - 1), 2))
            except ServerError as error:
                pinned = f" (This episode began on version {self._pinned}; reset() moves on.)" if self._pinned else ""
                raise ServerError(f"{self._url} answered {error}{pinned}") from error
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise ServerError(f"{self._url} did not answer as a served tfrl policy does: {error!r}.") from error

    def _read_manifest(self) -> Manifest:
        version, signatures = self._attempt(self._transport.metadata)
        if DESCRIPTION_SIGNATURE not in signatures:
            return Manifest(json.dumps(self._attempt(lambda: _description_from(signatures))), self._url)
        rows = {"rows": np.zeros(1, np.int64)}
        text = self._attempt(
            lambda: self._transport.predict(DESCRIPTION_SIGNATURE, rows, version)[DESCRIPTION_SIGNATURE]
        )
        return Manifest(text[0].astype(np.uint8).tobytes(), self._url)


def _description_from(signatures: Signatures) -> dict[str, object]:
    """For a model that was saved again without its description: what the tensors alone say about one agent."""
    inputs, outputs = signatures[POLICY_SIGNATURE]
    if len(outputs[VALID].shape) > 1:
        raise ValueError(f"a team needs its {DESCRIPTION_SIGNATURE!r} signature, which holds the agents' names")

    def leaf(info: TensorInfo, is_choice: bool) -> spaces.Leaf:
        if is_choice:
            return spaces.discrete(outputs[SCORES].shape[1])
        return (
            spaces.box(-np.inf, np.inf, info.shape[1:], info.dtype)
            if info.dtype != "int64"
            else spaces.discrete(np.ones(info.shape[1:]))
        )

    def space(tensors: dict[str, TensorInfo], prefix: str) -> Space:
        if prefix in tensors:
            return leaf(tensors[prefix], prefix == "action" and SCORES in outputs and len(tensors[prefix].shape) == 1)
        own = {name: info for name, info in tensors.items() if name.startswith(f"{prefix}_")}
        return {name.removeprefix(f"{prefix}_"): leaf(info, False) for name, info in own.items()}

    spec = EnvSpec(space(inputs, "observation"), space(outputs, "action"), MASK in inputs)
    layout = {STATE: inputs[STATE].shape[1]} if STATE in inputs else {}
    batch = outputs[VALID].shape[0]
    return describe(Contract(spec, layout), batch if batch > 0 else None, {"formats": ["savedmodel"]})
