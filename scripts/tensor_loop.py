#!/usr/bin/env python3
"""Count the machine instructions in the main loop of `estimate_128`, on the tensor cores.

needs: nvidia-cuda-nvcc-cu12 at 12.0.140, and nvidia-cuda-nvdisasm
"""

import re
import subprocess
import tempfile
from collections import Counter

from ptx import NEEDS, NVIDIA, SOURCES

INSTRUCTION = re.compile(r"^\s+(?:@!?\w+ )?([A-Z][A-Z0-9]*)\b.*;$", re.MULTILINE)
BRANCH = re.compile(r"BRA `\((\S+)\)")


def machine_code(architecture: str) -> str:
    [disassembler] = NVIDIA.glob("*/bin/nvdisasm")
    with tempfile.NamedTemporaryFile() as out:
        ptx = SOURCES / "generated/estimate.ptx"
        assembler = NVIDIA / "cuda_nvcc/bin/ptxas"
        subprocess.run([assembler, f"-arch={architecture}", "-o", out.name, ptx], check=True)
        done = subprocess.run([disassembler, "-c", out.name], check=True, capture_output=True)
    return re.sub(r"/\*.*?\*/", "", done.stdout.decode())


def main_loop(kernel: str) -> str:
    """Up to the first branch that goes back over all the multiplications."""
    first, last = kernel.index("HMMA"), kernel.rindex("HMMA")
    spans = ((kernel.index(f"{to[1]}:"), to.end()) for to in BRANCH.finditer(kernel, last))
    return next(kernel[start:end] + " ;" for start, end in spans if start < first)


def main() -> None:
    for architecture in (f"sm_{NEEDS['estimate.cu']}", "sm_90"):
        kernel = machine_code(architecture).split("\n.text.estimate_128:")[1].split("\n.text.")[0]
        mix = Counter(INSTRUCTION.findall(main_loop(kernel)))
        each = ", ".join(f"{count} {name}" for name, count in mix.most_common())
        print(f"{architecture}: {mix.total()} in all; {each}")


if __name__ == "__main__":
    main()
