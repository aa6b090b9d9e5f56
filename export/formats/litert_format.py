"""Writes and annotates `model.tflite`, with built-in operations only."""

import tempfile
import zipfile
from pathlib import Path

import tensorflow as tf

from tfrl.export.formats import savedmodel_format
from tfrl.policy.model import Policy
from tfrl.runtime.manifest import MANIFEST, POLICY_SIGNATURE


def write(policy: Policy, path: Path, batch_size: int | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        savedmodel_format.save(policy, Path(folder), batch_size)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=[POLICY_SIGNATURE])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        path.write_bytes(converter.convert())


def attach_manifest(path: Path, manifest: str) -> None:
    """Appends a zip archive, which is how LiteRT's own metadata tools attach files. The interpreter ignores it."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as attachments:
        attachments.writestr(MANIFEST, manifest)
