"""Writes and annotates `model.tflite`, with built-in operations only."""

import re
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
from tfrl.support.errors import VerificationError


def write(policy: Policy, job: Job) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        savedmodel_format.save(as_function(policy, job.batch_size), Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=[POLICY_SIGNATURE])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        try:
            content = converter.convert()
        except Exception as error:  # the converter's own class is not public
            if lacking := re.search(r"TF Select ops: (.*)", str(error)):
                reason = f"LiteRT has no counterpart of TensorFlow's {lacking[1]}. Use another format."
                raise VerificationError(reason) from None
            raise
    (job.folder / FILES["litert"]).write_bytes(content)
    return {}


def attach(path: Path, manifest: str, test_vectors: bytes) -> None:
    """Appends a zip archive, which is how LiteRT's own metadata tools attach files. The interpreter ignores it."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as attachments:
        attachments.writestr(MANIFEST, manifest)
        attachments.writestr(TEST_VECTORS, test_vectors)
        attachments.comment = BLANK_CHECKSUM.encode()  # a zip archive ends with its comment
