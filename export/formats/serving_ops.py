"""The operations that a SavedModel may use: long-standing ones, as TF Serving 2.20 has them."""

from collections.abc import Iterable
from typing import Any

# Operations, and all the attributes that TensorFlow 2.20.0's registry gives them. None is random or calls Python.
_ALLOWED = {
    "Abs AddV2 Cos Elu Exp Floor Greater GreaterEqual Identity IdentityN Less LessEqual Log Maximum": "T",
    "Minimum Mul Neg RealDiv Relu Rsqrt Select SelectV2 Sigmoid Sin Softmax Sqrt Square Sub Tanh": "T",
    "Relu6 Selu Softplus SquaredDifference ZerosLike": "T",
    "All Any": "keep_dims Tidx",
    "ArgMax ArgMin": "T Tidx output_type",
    "AssignVariableOp": "dtype validate_shape",
    "BatchMatMulV2": "T adj_x adj_y grad_x grad_y",
    "BiasAdd": "T data_format",
    "BroadcastTo": "T Tidx",
    "Cast": "SrcT DstT Truncate",
    "ConcatV2": "N T Tidx",
    "Const": "value dtype",
    "Conv2D": "T strides use_cudnn_on_gpu padding explicit_paddings data_format dilations",
    "DisableCopyOnRead LogicalAnd LogicalNot LogicalOr NoOp ShardedFilename VarIsInitializedOp": "",
    "Equal NotEqual": "T incompatible_shape_error",
    "ExpandDims": "T Tdim",
    "Fill": "T index_type",
    "GatherV2": "batch_dims Tparams Tindices Taxis",
    "LeakyRelu": "alpha T",
    "MatMul": "transpose_a transpose_b T grad_a grad_b",
    "Max Mean Min Sum": "keep_dims T Tidx",
    "MergeV2Checkpoints": "delete_old_dirs allow_missing_files",
    "OneHot": "axis T TI",
    "Pack": "N T axis",
    "Pad": "T Tpaddings",
    "PartitionedCall StatefulPartitionedCall": "Tin Tout f config config_proto executor_type",
    "Placeholder": "dtype shape",
    "Range": "Tidx",
    "ReadVariableOp": "dtype",
    "Reshape": "T Tshape",
    "RestoreV2 SaveV2": "dtypes",
    "Shape": "T out_type",
    "Split": "num_split T",
    "SplitV": "num_split T Tlen",
    "Squeeze": "T squeeze_dims",
    "StaticRegexFullMatch": "pattern",
    "StridedSlice": "T Index begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
    "StringJoin": "N separator",
    "Tile": "T Tmultiples",
    "Transpose": "T Tperm",
    "Unpack": "num T axis",
    "VarHandleOp": "container shared_name debug_name dtype shape allowed_devices",
}
ATTRIBUTES = {op: set(attributes.split()) for ops, attributes in _ALLOWED.items() for op in ops.split()}


def unsupported_ops(nodes: Iterable[Any]) -> list[str]:
    """What a stock server could not run, among these NodeDefs."""
    problems = set()
    for node in nodes:
        if node.op not in ATTRIBUTES:
            problems.add(node.op)
        elif "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
            problems.add("a function compiled with XLA")
        else:
            newer = {name for name in node.attr if not name.startswith("_")} - ATTRIBUTES[node.op]
            problems |= {f"{node.op} with {name}" for name in newer}
    return sorted(problems)
