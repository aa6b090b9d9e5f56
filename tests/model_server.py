"""A stand-in for TF Serving on loopback: the Session loader behind its REST and gRPC interfaces.

gRPC uses the official message classes, and REST follows the documented rules, error replies included.
"""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc

import tfrl
from tfrl.export.formats.savedmodel_format import SessionModel

ROUTE = re.compile(r"/v1/models/([^/:]+)(?:/versions/(\d+)|/labels/(\w+))?(:predict|/metadata)?")
GRPC_CODES = {400: grpc.StatusCode.INVALID_ARGUMENT, 404: grpc.StatusCode.NOT_FOUND, 503: grpc.StatusCode.UNAVAILABLE}


class Refusal(Exception):
    """Its arguments are an HTTP status and the text."""


class ModelServer(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self):
        self.models = {}  # (name, version) -> SessionModel
        self.labels = {}
        self.answered_by = []  # the version behind each policy request
        self.outages = 0  # how many of the next requests fail as unavailable
        self.requests = 0
        self.delay = 0
        self.hidden_signatures = set()
        self._rest = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._rest.owner = self
        threading.Thread(target=self._rest.serve_forever, args=[0.02], daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(4))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, self._grpc)
        self.hosts = {"http": f"127.0.0.1:{self._rest.server_port}"}
        self.hosts["grpc"] = f"127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._grpc.start()

    def url(self, scheme, name):
        return f"{scheme}://{self.hosts[scheme]}{'/v1/models' if scheme == 'http' else ''}/{name}"

    def load(self, name, number, folder):
        self.models[name, number] = SessionModel(folder)

    def close(self):
        self._rest.shutdown()
        self._rest.server_close()
        self._grpc.stop(0).wait()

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
            raise Refusal(400, f'Serving signature name: "{signature_name}" not found in signature def')
        inputs = read_inputs(model.meta_graph.signature_def[signature_name].inputs)
        if (rows := len(next(iter(inputs.values())))) > 1024:  # under the batching config that tfrl writes
            raise Refusal(400, f"Task size {rows} is larger than maximum input batch size 1024")
        if signature_name == "serving_default":
            self.answered_by.append(number)
        try:
            return model(inputs, signature_name)
        except (ValueError, tfrl.VerificationError) as error:
            raise Refusal(400, str(error)) from error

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
        context.abort(GRPC_CODES[refusal.args[0]], refusal.args[1])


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
        if not values.size or any(type(value) not in allowed for value in values.flat):  # ragged lists end here too
            raise Refusal(400, f"JSON Value for {name} is not of expected type: {dtype}")
        inputs[name] = values.astype(dtype)
    return inputs


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        try:
            status, reply = 200, self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except Refusal as refusal:
            status, reply = refusal.args[0], {"error": refusal.args[1]}
        text = json.dumps(reply).encode()
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)
        except ConnectionError:  # the client timed out
            self.close_connection = True

    do_POST = do_GET

    def answer(self, text):
        server, route = self.server.owner, ROUTE.fullmatch(self.path)
        if not route or (route[4] == ":predict") != (self.command == "POST"):
            raise Refusal(400, f"Malformed request: {self.command} {self.path}")
        target = route[1], route[2] and int(route[2]), route[3]
        if route[4] is None:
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
