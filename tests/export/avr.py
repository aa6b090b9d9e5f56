"""Builds C for an ATmega2560 as Arduino's IDE does, and runs it in simavr."""

import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")  # Debian's arduino-core-avr
_FLAGS = ["-mmcu=atmega2560", "-Os", "-ffunction-sections", "-fdata-sections", "-DF_CPU=16000000L", "-DARDUINO=10819"]
_FLAGS += [f"-I{ARDUINO}/cores/arduino", f"-I{ARDUINO}/variants/mega"]
_COMPILERS = {
    ".c": ["avr-gcc", "-std=gnu11"],
    ".S": ["avr-gcc"],
    # Debian's avr-gcc lacks this macro in C++, and its Arduino package defines it too.
    ".cpp": ["avr-g++", "-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics", "-DDECIMAL_DIG=__DECIMAL_DIG__"],
}


def is_installed() -> bool:
    return bool(shutil.which("avr-gcc") and shutil.which("simavr") and ARDUINO.is_dir())


def compiled(sources: Iterable[Path], scratch: Path, *flags: str) -> list[Path]:
    objects = {source: scratch / f"{source.name}.o" for source in sources if source.suffix in _COMPILERS}
    for source, built in objects.items():
        subprocess.run([*_COMPILERS[source.suffix], *_FLAGS, *flags, "-c", source, "-o", built], check=True)
    return list(objects.values())


def build_core(scratch: Path) -> Path:
    """Arduino's own main() is in this archive, from which the linker takes only what is missing."""
    objects = compiled((ARDUINO / "cores" / "arduino").iterdir(), scratch, "-w")
    subprocess.run(["avr-ar", "rcs", core := scratch / "core.a", *objects], check=True)
    return core


def run_sketch(folder: Path, core: Path) -> str:
    """What it prints to Serial, until it sleeps with interrupts off."""
    objects = compiled(list(folder.iterdir()), folder, "-Wall", "-Wextra", "-Werror")
    link = ["avr-gcc", _FLAGS[0], "-Wl,--gc-sections", *objects, core, "-lm", "-o", program := folder / "sketch.elf"]
    subprocess.run(link, check=True)
    board = ["simavr", "-m", "atmega2560", "-f", "16000000", program]
    done = subprocess.run(board, capture_output=True, text=True, timeout=300, check=True)
    return re.sub(r"\x1b\[\d+m", "", done.stdout + done.stderr)


def sections(built: Path) -> dict[str, int]:
    """The bytes of an object file's constants in flash, and of what it keeps in RAM."""
    table = subprocess.run(["avr-size", "-A", built], capture_output=True, text=True, check=True).stdout
    kinds = {"flash": "progmem", "ram": "(?:rodata|data|bss)"}
    return {name: sum(map(int, re.findall(rf"^\.{own}\S* +(\d+)", table, re.M))) for name, own in kinds.items()}
