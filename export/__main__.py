"""`python -m tfrl.export`."""

from tfrl.cli.main import run_as_process

if __name__ == "__main__":
    run_as_process("export")
