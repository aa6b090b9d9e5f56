"""Writes and annotates `model.tflite`, with built-in operations only."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.export.formats import savedmodel_format
from tfrl.export.formats.job import Job
from tfrl.policy.model import Policy
from tfrl.policy.tracing import as_function
from tfrl.runtime.integrity import BLANK_CHECKSUM
from tfrl.runtime.manifest import FILES, MANIFEST, POLICY_SIGNATURE, TEST_VECTORS


def write(policy: Policy, job: Job) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        savedmodel_format.save(as_function(policy, job.batch_size), Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=[POLICY_SIGNATURE])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        (job.folder / FILES["litert"]).write_bytes(converter.convert())
    return {}


def attach(path: Path, manifest: str, test_vectors: bytes) -> None:
    """Appends a zip archive, which is how LiteRT's own metadata tools attach files. The interpreter ignores it."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as attachments:
        attachments.writestr(MANIFEST, manifest)
        attachments.writestr(TEST_VECTORS, test_vectors)
        attachments.comment = BLANK_CHECKSUM.encode()  # a zip archive ends with its comment
