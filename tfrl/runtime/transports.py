"""Single requests to TF Serving, over REST and over gRPC."""

import http.client
import json
import re
import socket
import threading
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote, urlsplit

import numpy as np

from tfrl.specs.env import TensorInfo
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, ServerError, import_extra

_PATH = re.compile(r"(?:(.*)/v1/models)?/([^/:]+)(?:/versions/(\d+)|/labels/(\w+))?(?::predict)?/?")
_REST_DTYPES = {"DT_FLOAT": "float32", "DT_UINT8": "uint8", "DT_INT64": "int64"}

# The inputs and the outputs of each signature. Shapes include the batch, as -1 where it is free.
Signatures: TypeAlias = dict[str, list[dict[str, TensorInfo]]]


class Unavailable(ServerError):
    """A failure that the same request may not meet again."""


class Address(NamedTuple):
    scheme: str
    host: str
    prefix: str
    name: str
    version: int | None
    label: str | None

    @staticmethod
    def parse(url: str) -> "Address":
        try:
            parts = urlsplit(url)
            match = _PATH.fullmatch(parts.path) if parts.hostname and parts.port != 0 else None
        except ValueError:
            match = None
        if not match or parts.scheme not in ("http", "https", "grpc", "grpcs") or parts.username:
            raise InputError(
                f"{url} is not a model's address. Use http://HOST:8501/v1/models/NAME or grpc://HOST:8500/NAME, "
                "optionally followed by /versions/N or /labels/LABEL."
            )
        prefix, name, version, label = match.groups()
        return Address(
            parts.scheme, parts.netloc, prefix or "", unquote(name), int(version) if version else None, label
        )


class Transport(ABC):
    def __init__(self, address: Address, timeout: float) -> None:
        self._address = address
        self._timeout = timeout

    @abstractmethod
    def metadata(self) -> tuple[int, Signatures]:
        """The version that the address leads to now, and its signatures."""

    @abstractmethod
    def predict(self, signature: str, inputs: Arrays, version: int | None) -> Arrays:
        """The outputs, in any numeric type. Without a version, the address decides."""


class Rest(Transport):
    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        self._connection, self._lock = kind(address.host, timeout=timeout), threading.Lock()

    def metadata(self) -> tuple[int, Signatures]:
        def info(tensor: dict[str, Any]) -> TensorInfo:
            shape = tuple(int(dim["size"]) for dim in tensor.get("tensor_shape", {}).get("dim", []))
            return TensorInfo(shape, _REST_DTYPES.get(tensor.get("dtype", ""), "other"))

        reply = self._request(f"{self._path(None)}/metadata", None)
        signatures = {
            name: [{key: info(tensor) for key, tensor in found.get(side, {}).items()} for side in ("inputs", "outputs")]
            for name, found in reply["metadata"]["signature_def"]["signature_def"].items()
        }
        return int(reply["model_spec"]["version"]), signatures

    def predict(self, signature: str, inputs: Arrays, version: int | None) -> Arrays:
        body = {"signature_name": signature, "inputs": {name: array.tolist() for name, array in inputs.items()}}
        outputs = self._request(f"{self._path(version)}:predict", json.dumps(body).encode())["outputs"]
        # TF Serving leaves out a lone output's name. Ours is that of its signature.
        named = outputs if isinstance(outputs, dict) else {signature: outputs}
        return {name: np.array(values) for name, values in named.items()}

    def _path(self, version: int | None) -> str:
        address = self._address
        version = address.version if version is None else version
        choice = f"/versions/{version}" if version is not None else f"/labels/{address.label}" if address.label else ""
        return f"{address.prefix}/v1/models/{quote(address.name)}{choice}"

    def _request(self, path: str, body: bytes | None) -> Any:
        with self._lock:  # a connection carries one request at a time
            try:
                self._connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
                # The server leaves Nagle's algorithm on, so a long reply would wait 40 ms for a delayed ACK.
                if hasattr(socket, "TCP_QUICKACK"):
                    self._connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                response = self._connection.getresponse()
                text = response.read().decode(errors="replace")
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()  # the next request opens a new one
                raise Unavailable(str(error) or type(error).__name__) from error
        if response.status == 200:
            return json.loads(text)
        try:
            reason = json.loads(text)["error"]
        except (ValueError, KeyError, TypeError):
            reason = text[:500]
        raise (Unavailable if response.status in (429, 502, 503, 504) else ServerError)(f"{response.status}: {reason}")


class Grpc(Transport):
    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        self._grpc = grpc = import_extra("grpc", "The gRPC client", "serving")
        self._wire = import_extra("tfrl.runtime.wire", "The gRPC client", "serving")
        options = [("grpc.max_receive_message_length", -1), ("grpc.initial_reconnect_backoff_ms", 100)]
        options.append(("grpc.max_reconnect_backoff_ms", 1000))  # or the pause would grow to two minutes
        if address.scheme == "grpcs":
            self._channel = grpc.secure_channel(address.host, grpc.ssl_channel_credentials(), options)
        else:
            self._channel = grpc.insecure_channel(address.host, options)

    def metadata(self) -> tuple[int, Signatures]:
        def info(tensor: Any) -> TensorInfo:
            shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
            return TensorInfo(shape, self._wire.DTYPES.get(tensor.dtype, "other"))

        kind = self._wire.message("GetModelMetadataRequest")
        reply = self._call(
            "GetModelMetadata", kind(model_spec=self._model_spec(None), metadata_field=["signature_def"])
        )
        signatures = {
            entry.key: [
                {item.key: info(item.value) for item in side} for side in (entry.value.inputs, entry.value.outputs)
            ]
            for entry in reply.metadata[0].value.value.signature_def
        }
        return reply.model_spec.version.value, signatures

    def predict(self, signature: str, inputs: Arrays, version: int | None) -> Arrays:
        request = self._wire.predict_request(self._model_spec(version) | {"signature_name": signature}, inputs)
        return {entry.key: self._wire.to_array(entry.value) for entry in self._call("Predict", request).outputs}

    def _model_spec(self, version: int | None) -> dict[str, Any]:
        version = self._address.version if version is None else version
        choice = {"version_label": self._address.label} if version is None else {"version": {"value": version}}
        return {"name": self._address.name, **choice}

    def _call(self, method: str, request: Any) -> Any:
        call = self._channel.unary_unary(f"/tensorflow.serving.PredictionService/{method}")
        try:
            reply = call(request.SerializeToString(), timeout=self._timeout)
        except self._grpc.RpcError as error:
            passing = error.code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")
            raise (Unavailable if passing else ServerError)(f"{error.code().name}: {error.details()}") from error
        return self._wire.message(f"{method}Response").FromString(reply)
