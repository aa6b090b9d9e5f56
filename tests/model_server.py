"""A stand-in for TF Serving on loopback: the Session loader behind its REST and gRPC interfaces.

gRPC uses the official message classes, and REST follows the documented rules, error replies included. It also
has the faults that TF Serving 2.19.1 showed: it checks no shapes, unloads versions at once, and leaves Nagle on.
"""

import csv
import json
import re
import shlex
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import json_format, text_format
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
)
from tensorflow_serving.config import model_server_config_pb2

from tfrl.export.formats.savedmodel_format import WARMUP, SessionModel
from tfrl.runtime.manifest import versions

ROUTE = re.compile(r"/v1/models/([^/:]+)(?:/versions/(\d+)|/labels/(\w+))?(:predict|/metadata)?")
GRPC_CODES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 503: "UNAVAILABLE"}
PIECE = 16_384  # bytes that the server writes at a time


class Refusal(Exception):
    """Its arguments are an HTTP status, the text, and perhaps a gRPC code other than the usual one."""


class Loaded(SessionModel):
    def __init__(self, folder):
        super().__init__(folder)
        self._calls = {}

    def run(self, inputs, signature_name):
        """Unlike Python's `Session.run`, this compares no shape with its placeholder's."""
        signature = self.meta_graph.signature_def[signature_name]
        feeds, fetches = sorted(signature.inputs), sorted(signature.outputs)
        if signature_name not in self._calls:
            options = CallableOptions(
                feed=[signature.inputs[name].name for name in feeds],
                fetch=[signature.outputs[name].name for name in fetches],
            )
            self._calls[signature_name] = self.session._make_callable_from_options(options)
        return dict(zip(fetches, self._calls[signature_name](*(inputs[name] for name in feeds)), strict=True))


class ModelServer(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self):
        self.models = {}  # (name, version) -> Loaded
        self.labels = {}
        self.answered_by = []  # the version behind each policy request
        self.outages = 0  # how many of the next requests fail as unavailable
        self.requests = 0
        self.delay = 0
        self.hidden_signatures = set()
        self.max_batch_size = None  # with batching
        self._batched_shapes = None
        self.hosts = {"http": "127.0.0.1:0", "grpc": "127.0.0.1:0"}
        self.open()

    def open(self):
        """After `close`, on the same ports."""
        self._closed, self.connections = threading.Event(), []
        self._rest = ThreadingHTTPServer(("127.0.0.1", int(self.hosts["http"].partition(":")[2])), _Handler)
        self._rest.owner = self
        threading.Thread(target=self._rest.serve_forever, args=[0.02], daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(4))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, self._grpc)
        ports = {"http": self._rest.server_port, "grpc": self._grpc.add_insecure_port(self.hosts["grpc"])}
        self.hosts = {scheme: f"127.0.0.1:{port}" for scheme, port in ports.items()}
        self._grpc.start()

    def close(self):
        self._closed.set()
        self._rest.shutdown()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._rest.server_close()
        self._grpc.stop(0).wait()

    def url(self, scheme, name):
        return f"{scheme}://{self.hosts[scheme]}{'/v1/models' if scheme == 'http' else ''}/{name}"

    def load(self, name, number, folder):
        """A warm-up record that fails keeps the version from loading."""
        model = Loaded(folder)
        for record in tf.data.TFRecordDataset(str(Path(folder, WARMUP))).as_numpy_iterator():
            sent = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            self._check_size({name: tf.make_ndarray(tensor) for name, tensor in sent.inputs.items()})
        self.models[name, number] = model

    def start(self, docker_line):
        """Takes its flags and its folders from a `docker run` line."""
        words = shlex.split(docker_line)
        mounts = [dict(part.partition("=")[::2] for part in one) for one in csv.reader(words) if one[0] == "type=bind"]
        self._mounts = {mount["target"]: Path(mount["source"]) for mount in mounts}
        self._flags = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
        if self._flags.get("--enable_batching") == "true":
            text = self._mounted(self._flags["--batching_parameters_file"]).read_text()
            self.max_batch_size = int(re.search(r"max_batch_size\D*(\d+)", text)[1])
        self.poll()

    def poll(self):
        """What the server does every few seconds. It keeps its old config if it rejects the new one."""
        text = self._mounted(self._flags["--model_config_file"]).read_text()
        configs = text_format.Parse(text, model_server_config_pb2.ModelServerConfig()).model_config_list.config
        allows_new = self._flags.get("--allow_version_labels_for_unavailable_models") == "true"
        if all(
            (config.name, number) in self.models or (allows_new and label not in self.labels)
            for config in configs
            for label, number in config.version_labels.items()
        ):
            self._configs = configs
        wanted = {}
        for config in self._configs:
            found, policy = versions(self._mounts[config.base_path]), config.model_version_policy
            newest = list(found)[-(policy.latest.num_versions or 1) :]
            numbers = found if policy.HasField("all") else policy.specific.versions or newest
            wanted |= {(config.name, number): found[number] for number in numbers}
        for key in wanted.keys() - self.models.keys():
            self.load(*key, wanted[key])
        self.models = {key: self.models[key] for key in wanted}
        self.labels = {label: number for config in self._configs for label, number in config.version_labels.items()}

    def _mounted(self, path):
        return self._mounts[str(Path(path).parent)] / Path(path).name

    def _check_size(self, inputs):
        if self.max_batch_size and (rows := len(next(iter(inputs.values())))) > self.max_batch_size:
            raise Refusal(400, f"Task size {rows} is larger than maximum input batch size {self.max_batch_size}")

    def _batch(self, inputs):
        """Each request shares a batch with the one before it."""
        self._check_size(inputs)
        if not all(values.size for values in inputs.values()):
            self._closed.wait()
        shapes, self._batched_shapes = self._batched_shapes, {name: one.shape[1:] for name, one in inputs.items()}
        if shapes and shapes != self._batched_shapes:
            raise Refusal(400, "Tensors from different tasks have different shapes", "FAILED_PRECONDITION")

    def find(self, name, version, label):
        self.requests += 1
        time.sleep(self.delay)
        if self.outages:
            self.outages -= 1
            raise Refusal(503, "The batch scheduling queue to which this task was submitted is full")
        if label and label not in self.labels:
            raise Refusal(400, f"Unrecognized servable version label: {label}")
        wanted = self.labels[label] if label else version
        numbers = [number for known, number in self.models if known == name and wanted in (None, number)]
        if not numbers:
            request = f"Latest({name})" if wanted is None else f"Specific({name}, {wanted})"
            raise Refusal(404, f"Servable not found for request: {request}")
        return max(numbers), self.models[name, max(numbers)]

    def metadata(self, name, version, label):
        number, model = self.find(name, version, label)
        signatures = get_model_metadata_pb2.SignatureDefMap()
        for key in set(model.meta_graph.signature_def) - self.hidden_signatures:
            signatures.signature_def[key].CopyFrom(model.meta_graph.signature_def[key])
        return number, signatures

    def predict(self, name, version, label, signature_name, read_inputs):
        number, model = self.find(name, version, label)
        signature_name = signature_name or "serving_default"
        if signature_name not in model.meta_graph.signature_def:
            words = f'Serving signature name: "{signature_name}" not found in signature def'
            raise Refusal(400, words, "FAILED_PRECONDITION")
        inputs = read_inputs(model.meta_graph.signature_def[signature_name].inputs)
        if self.max_batch_size and signature_name == "serving_default":
            self._batch(inputs)
        try:
            outputs = model.run(inputs, signature_name)
        except tf.errors.OpError as error:
            raise Refusal(400, error.message) from error
        if signature_name == "serving_default":
            self.answered_by.append(number)
        return outputs

    def Predict(self, request, context):
        def read(signature):
            if set(request.inputs) != set(signature):
                raise Refusal(400, f"input size does not match signature: {set(request.inputs)} != {set(signature)}")
            if any(request.inputs[name].dtype != info.dtype for name, info in signature.items()):
                raise Refusal(400, "Expects arg[0] to be of another type")
            return {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}

        outputs = _over_grpc(self.predict, request.model_spec, context, request.model_spec.signature_name, read)
        response = predict_pb2.PredictResponse()
        for name, values in outputs.items():  # in typed fields, as the server's default is
            tensor = response.outputs[name]
            tensor.dtype = tf.as_dtype(values.dtype).as_datatype_enum
            tensor.tensor_shape.CopyFrom(tf.TensorShape(values.shape).as_proto())
            field = {"float32": tensor.float_val, "int64": tensor.int64_val, "uint8": tensor.int_val}[values.dtype.name]
            field.extend(values.ravel().tolist())
        return response

    def GetModelMetadata(self, request, context):
        assert list(request.metadata_field) == ["signature_def"]
        number, signatures = _over_grpc(self.metadata, request.model_spec, context)
        response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec={"version": {"value": number}})
        response.metadata["signature_def"].Pack(signatures)
        return response


def _over_grpc(method, spec, context, *arguments):
    try:
        return method(
            spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label, *arguments
        )
    except Refusal as refusal:
        status, text, *code = refusal.args
        context.abort(grpc.StatusCode[code[0] if code else GRPC_CODES[status]], text)


def _json_inputs(body, signature):
    if ("instances" in body) == ("inputs" in body):
        raise Refusal(400, "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist")
    given = body.get("inputs", body.get("instances"))
    if "instances" in body and given and isinstance(given[0], dict):
        if any(set(row) != set(signature) for row in given):
            raise Refusal(400, "Failed to process element: an instance does not have exactly the named inputs")
        given = {name: [row[name] for row in given] for name in signature}
    elif not isinstance(given, dict):
        if len(signature) > 1:
            raise Refusal(
                400, "inputs is a plain value/list, but expecting an object as multiple input tensors required"
            )
        given = dict.fromkeys(signature, given)
    inputs = {}
    for name, info in signature.items():
        if name not in given:
            raise Refusal(400, f"Missing named input: {name} in 'inputs' object.")
        dtype = np.dtype(tf.as_dtype(info.dtype).as_numpy_dtype)
        values = np.array(given[name], object)
        allowed = (int, float) if dtype.kind == "f" else (int,)
        if any(type(value) not in allowed for value in values.flat):  # ragged lists end here too
            raise Refusal(400, f"JSON Value for {name} is not of expected type: {dtype}")
        inputs[name] = values.astype(dtype)
    return inputs


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.server.owner.connections.append(self.connection)

    def do_GET(self):
        try:
            status, reply = 200, self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except Refusal as refusal:
            status, reply = refusal.args[0], {"error": refusal.args[1]}
        text = json.dumps(reply).encode()
        text = f"HTTP/1.1 {status} \r\nContent-Length: {len(text)}\r\n\r\n".encode() + text
        try:
            for start in range(0, len(text), PIECE):
                self.wfile.write(text[start : start + PIECE])
        except ConnectionError:  # the client timed out
            self.close_connection = True

    do_POST = do_GET

    def answer(self, text):
        server, route = self.server.owner, ROUTE.fullmatch(self.path)
        if not route or (route[4] == ":predict") != (self.command == "POST"):
            raise Refusal(400, f"Malformed request: {self.command} {self.path}")
        target = route[1], route[2] and int(route[2]), route[3]
        if route[4] is None:
            if not any(name == route[1] for name, _ in server.models):
                raise Refusal(404, f"Could not find any versions of model {route[1]}")
            return {"model_version_status": [{"version": str(server.find(*target)[0]), "state": "AVAILABLE"}]}
        if route[4] == "/metadata":
            number, signatures = server.metadata(*target)
            described = json_format.MessageToDict(signatures, preserving_proto_field_name=True)
            return {"model_spec": {"name": route[1], "version": str(number)}, "metadata": {"signature_def": described}}
        try:
            body = json.loads(text)
        except ValueError as error:
            raise Refusal(400, f"JSON Parse error: {error}") from error
        outputs = server.predict(*target, body.get("signature_name"), lambda signature: _json_inputs(body, signature))
        columns = {name: values.tolist() for name, values in outputs.items()}
        if len(columns) == 1:
            return {"outputs" if "inputs" in body else "predictions": columns.popitem()[1]}
        if "inputs" in body:
            return {"outputs": columns}
        return {"predictions": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}

    def log_message(self, *_):
        pass
