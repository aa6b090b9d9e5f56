"""Writes `c/policy.h`, `policy.c` and `selftest.c` from the version's ONNX file."""

import json
from pathlib import Path
from typing import Any

import onnx

from tfrl.export.c.header import header_text
from tfrl.export.c.host import SELFTEST, CompiledC, struct_type
from tfrl.export.c.selftest import selftest_text
from tfrl.export.c.source import fits_avr, source_text, translate
from tfrl.export.c.takeover import reset_text
from tfrl.export.formats.job import Job
from tfrl.policy.model import Policy
from tfrl.runtime.local import OnnxFile, in_batches_of
from tfrl.runtime.manifest import FILES
from tfrl.specs.contract import Contract
from tfrl.specs.takeover import can_take_over
from tfrl.support.errors import VerificationError

_MOST_STACK = 2**21  # bytes. More could overflow the stack of the process that verifies it
_FRAMES = 320  # bytes for saved registers, counters and the maths library, of which AVR needs most


def write(policy: Policy, job: Job) -> dict[str, Any]:
    contract, graph, prefix = policy.contract, job.folder / FILES["onnx"], job.prefix
    program = translate(onnx.load(graph), contract)
    if program.scratch_bytes > _MOST_STACK:
        raise VerificationError(f"it would need {program.scratch_bytes:,} bytes of stack. Use a smaller network")
    structs = sum(struct_type(side).itemsize for side in (contract.inputs, contract.outputs))
    costs = {"flash_bytes": program.constant_bytes, "ram_bytes": program.scratch_bytes + structs + _FRAMES}
    costs["multiply_adds"] = program.multiply_adds
    manifest = json.loads(job.description)
    takes_over = can_take_over(contract, bool(manifest.get("max_action_change")))
    texts = {
        f"{prefix}.h": header_text(manifest, costs, prefix, fits_avr(program)),
        f"{prefix}.c": source_text(program, prefix) + (reset_text(contract, prefix) if takes_over else ""),
        SELFTEST: selftest_text(contract, in_batches_of(job.batch_size, OnnxFile(graph)), job.sample, prefix),
    }
    (job.folder / "c").mkdir()
    for name, text in texts.items():
        (job.folder / "c" / name).write_text(text, "ascii", newline="\n")
    return costs | {"prefix": prefix}


def open_compiled(files: Path, contract: Contract) -> CompiledC:
    return CompiledC(files.parent, contract)
