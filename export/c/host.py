"""Compiles an export's C with this machine's compiler, and calls it as a policy function."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.runtime.local import converted
from tfrl.specs.contract import STATE, Contract
from tfrl.specs.env import TensorInfo
from tfrl.specs.safeguards import action_bounds
from tfrl.specs.spaces import Arrays, row_count
from tfrl.specs.takeover import state_after
from tfrl.support.errors import InputError, VerificationError

SELFTEST = "selftest.c"


def find_compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    problem = f"CC names {named[0]}, which is not there" if named else "this machine has none"
    raise InputError(
        f"The c format is verified with a C compiler, and {problem}. Install gcc or clang (on Debian: apt-get install "
        "gcc), or set CC to one that makes programs for this machine."
    )


def compile_library(sources: Sequence[Path], flags: Sequence[str], library: Path) -> None:
    usual = "-std=c99", "-O2", "-shared", "-fPIC"
    done = subprocess.run(
        [*find_compiler(), *usual, *flags, *sources, "-lm", "-o", library], capture_output=True, check=False
    )
    if done.returncode:
        raise VerificationError(f"it does not compile: {done.stderr.decode(errors='replace')[:600]}")


def struct_type(infos: Mapping[str, TensorInfo]) -> np.dtype:
    return np.dtype([(name, dtype.replace("int64", "int32"), shape) for name, (shape, dtype) in infos.items()], True)


class CompiledC:
    """Only for C that this process has just written: it runs whatever the folder holds."""

    def __init__(self, folder: Path, contract: Contract) -> None:
        (header,) = folder.resolve().glob("*.h")
        scratch = tempfile.mkdtemp(prefix="tfrl-c-")
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        sources, library = [header.with_suffix(".c"), header.with_name(SELFTEST)], Path(scratch, "policy.so")
        compile_library(sources, [f"-D{header.stem.upper()}_SELFTEST_NO_MAIN"], library)
        try:
            functions = ctypes.CDLL(str(library))
        except OSError as error:
            raise VerificationError(f"{error}. Set CC to a compiler that makes programs for this machine") from error
        if failures := functions[f"{header.stem}_selftest"]():
            raise VerificationError(f"{failures} decisions of {SELFTEST} differ")
        self._act, self._contract = functions[f"{header.stem}_act"], contract
        self._act.argtypes, self._act.restype = [ctypes.c_void_p] * 2, None
        self._types = struct_type(contract.inputs), struct_type(contract.outputs)
        if reset := getattr(functions, f"{header.stem}_reset", None):
            self._check_reset(reset)

    def _check_reset(self, reset: Any) -> None:
        low, high = (bound.clip(-1e6, 1e6) for bound in action_bounds(self._contract.spec))
        action, given = np.random.default_rng(0).uniform(low, high).astype(np.float32), np.ones(1, self._types[0])
        reset(ctypes.c_void_p(given.ctypes.data), ctypes.c_void_p(action.ctypes.data))
        if not np.allclose(given[STATE][0], state_after(self._contract, action), rtol=1e-5, atol=1e-5):
            raise VerificationError("its reset gives another state")

    def __call__(self, inputs: Arrays) -> Arrays:
        given, answers = (np.zeros(row_count(inputs), struct) for struct in self._types)
        for name in self._contract.inputs:
            given[name] = converted(inputs[name], given[name].dtype)
        first_in, first_out = given.ctypes.data, answers.ctypes.data
        for row in range(len(given)):
            self._act(first_in + row * given.itemsize, first_out + row * answers.itemsize)
        return {name: answers[name].astype(info.dtype) for name, info in self._contract.outputs.items()}
