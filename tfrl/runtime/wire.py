"""The few TF Serving protobuf messages that tfrl uses. The official classes cannot be had without TensorFlow."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tfrl.specs.spaces import Arrays

# Field names and numbers, from tensorflow_serving/apis and tensorflow/core. "*" marks a repeated field.
# A protobuf map is, on the wire, a repeated message of key and value.
_SCHEMA = {
    "Dim": {"size": (1, "int64")},
    "Shape": {"dim": (2, "*Dim")},
    "Tensor": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "Shape"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "*float"),
        "int_val": (7, "*int32"),
        "int64_val": (10, "*int64"),
    },
    "NamedTensor": {"key": (1, "string"), "value": (2, "Tensor")},
    "Version": {"value": (1, "int64")},
    "ModelSpec": {
        "name": (1, "string"),
        "version": (2, "Version"),
        "signature_name": (3, "string"),
        "version_label": (4, "string"),
    },
    "PredictRequest": {"model_spec": (1, "ModelSpec"), "inputs": (2, "*NamedTensor")},
    "PredictResponse": {"outputs": (1, "*NamedTensor")},
    "PredictLog": {"request": (1, "PredictRequest")},
    "PredictionLog": {"predict_log": (6, "PredictLog")},
    "TensorInfo": {"dtype": (2, "int32"), "tensor_shape": (3, "Shape")},
    "NamedInfo": {"key": (1, "string"), "value": (2, "TensorInfo")},
    "Signature": {"inputs": (1, "*NamedInfo"), "outputs": (2, "*NamedInfo")},
    "NamedSignature": {"key": (1, "string"), "value": (2, "Signature")},
    "Signatures": {"signature_def": (1, "*NamedSignature")},
    "PackedSignatures": {"value": (2, "Signatures")},  # a google.protobuf.Any
    "Metadata": {"key": (1, "string"), "value": (2, "PackedSignatures")},
    "GetModelMetadataRequest": {"model_spec": (1, "ModelSpec"), "metadata_field": (2, "*string")},
    "GetModelMetadataResponse": {"model_spec": (1, "ModelSpec"), "metadata": (2, "*Metadata")},
}
DTYPES = {1: "float32", 4: "uint8", 9: "int64"}
_DTYPE_NUMBERS = {name: number for number, name in DTYPES.items()}
_VALUE_FIELDS = {"float32": "float_val", "uint8": "int_val", "int64": "int64_val"}


def _build_pool() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tfrl_serving.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        described = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            kind = declared.removeprefix("*")
            label = kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()  # our own, so that nothing clashes with the official definitions
    pool.Add(file)
    return pool


_POOL = _build_pool()


def message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


def predict_request(model_spec: dict[str, Any], inputs: Arrays) -> Any:
    tensors = [{"key": name, "value": _to_tensor(array)} for name, array in inputs.items()]
    return message("PredictRequest")(model_spec=model_spec, inputs=tensors)


def _to_tensor(array: np.ndarray) -> dict[str, Any]:
    return {
        "dtype": _DTYPE_NUMBERS[array.dtype.name],
        "tensor_shape": {"dim": [{"size": size} for size in array.shape]},
        "tensor_content": array.tobytes(),
    }


def to_array(tensor: Any) -> np.ndarray:
    dtype = DTYPES[tensor.dtype]
    content = tensor.tensor_content
    values = np.frombuffer(content, dtype) if content else getattr(tensor, _VALUE_FIELDS[dtype])
    return np.array(values, dtype).reshape([dim.size for dim in tensor.tensor_shape.dim])
