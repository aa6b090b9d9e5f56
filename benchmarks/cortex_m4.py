"""Builds C for a Cortex-M4 with a floating-point unit, and runs it in QEMU."""

import shutil
import subprocess
from pathlib import Path

START = Path(__file__).parent.parent / "examples" / "firmware" / "cortex_m4_start.c"
COMPILER = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2"]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def is_installed() -> bool:
    return bool(shutil.which(COMPILER[0]) and shutil.which("qemu-system-arm"))


def run(*arguments: str | Path, program: Path) -> subprocess.CompletedProcess:
    """Each instruction takes a nanosecond of the board's time."""
    link = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm", "-o", program]
    subprocess.run([*COMPILER, *STRICT, START, *arguments, *link], check=True)
    board = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-semihosting", "-icount", "shift=0"]
    return subprocess.run([*board, "-kernel", program], capture_output=True, text=True, timeout=120, check=False)


def footprint(source: Path, scratch: Path) -> tuple[int, int]:
    """The bytes of flash that one file takes, without the libraries, and those of all its functions' stack frames."""
    subprocess.run([*COMPILER, "-fstack-usage", "-c", source, "-o", built := scratch / "sized.o"], check=True)
    sizes = subprocess.run(["arm-none-eabi-size", built], capture_output=True, text=True, check=True).stdout
    flash, changing, zeroed = map(int, sizes.splitlines()[1].split()[:3])
    assert not changing + zeroed
    return flash, sum(int(line.split("\t")[1]) for line in built.with_suffix(".su").read_text().splitlines())
