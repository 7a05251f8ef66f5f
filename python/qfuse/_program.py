"""The quantize-model command. The program lies in the package, where it finds the wheel's libraries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("QFUSE_PYTHON", sys.executable)  # which has the extra qfuse[hub], if any Python does
    os.execv(Path(__file__).parent / "bin/quantize-model", ["quantize-model", *sys.argv[1:]])
