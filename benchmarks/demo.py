"""The peak memory and the time of `make demo`, for this checkout and for any others.

python benchmarks/demo.py [--no-bfloat16] [CHECKOUT ...]

--no-bfloat16 runs as on a CPU that has only AVX2. Memory is the peak resident set, which counts the mapped weights.
Run the demo once beforehand, so that the model's download is not timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
# A checkout may read only the CPU's flags, which those variables do not change.
HIDE_FLAGS = "import torch; torch.cpu.get_capabilities = dict; "


def measure(checkout, no_bfloat16):
    program = f"{HIDE_FLAGS if no_bfloat16 else ''}from llenvs.cli import main; main()"
    variables = os.environ | {"PYTHONPATH": str(checkout), "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", program, "run", checkout / "configs/demo.yaml", "--show", "--out", "run"]
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=variables | (AVX2_ONLY if no_bfloat16 else {}))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit(f"The demo of {checkout} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{checkout}: peak {peak / 1e9:.2f} GB, {seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", nargs="*", type=Path, help="Other checkouts to measure after this one.")
    parser.add_argument("--no-bfloat16", action="store_true")
    options = parser.parse_args()
    checkouts = [Path(__file__).parents[1], *options.checkouts]
    print(*[measure(each.resolve(), options.no_bfloat16) for each in checkouts], sep="\n")


if __name__ == "__main__":
    main()
