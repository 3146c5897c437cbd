#!/usr/bin/env python3
"""Compile each .cu file of shaders/cuda to PTX, and check that no kernel spills its registers.

With --check it changes nothing, and fails unless shaders/cuda/generated is up to date.
`scripts/test-cuda` runs it that way, and `scripts/test-cuda --write` this way, after installing the
compilers.

needs: nvidia-cuda-nvrtc-cu12 and nvidia-cuda-nvcc-cu12, at 12.0.140
"""

import argparse
import ctypes
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "shaders/cuda"
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
# A driver compiles PTX for any card that is newer, but refuses any that is newer than itself.
OLDEST = 52
# The sources that need a newer card, which the library loads only where there is one.
NEEDS = {"estimate.cu": 80}


def compile_ptx(path: Path) -> bytes:
    libraries = NVIDIA / "cuda_nvrtc/lib"
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.12.0"), ctypes.RTLD_GLOBAL)
    nvrtc, program = ctypes.CDLL(str(libraries / "libnvrtc.so.12")), ctypes.c_void_p()
    source, name = path.read_bytes(), path.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name, 0, None, None)
    architecture = f"-arch=compute_{NEEDS.get(path.name, OLDEST)}"
    options = [architecture.encode(), b"-std=c++17", f"-I{SOURCES}".encode()]
    failed = nvrtc.nvrtcCompileProgram(program, 3, (ctypes.c_char_p * 3)(*options))

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value

    if (log := fetch("ProgramLog").strip()) or failed:
        sys.exit(log.decode())
    return b"// Generated from %b by `scripts/test-cuda --write`. Do not edit.\n" % name + fetch(
        "PTX"
    )


def assemble(ptx: Path, architecture: str, verbose: bool) -> None:
    strict = ["--warn-on-spills", "--warning-as-error", *["--verbose"] * verbose]
    with tempfile.NamedTemporaryFile() as out:
        command = [NVIDIA / "cuda_nvcc/bin/ptxas", f"-arch={architecture}", "-o", out.name, ptx]
        if subprocess.run([*map(str, command), *strict], check=False).returncode != 0:
            sys.exit(f"the kernels do not assemble cleanly for {architecture}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="show each kernel's registers")
    options = parser.parse_args()
    for source in sorted(SOURCES.glob("*.cu")):
        ptx, compiled = SOURCES / f"generated/{source.stem}.ptx", compile_ptx(source)
        if not options.check:
            ptx.write_bytes(compiled)
        elif ptx.read_bytes() != compiled:
            sys.exit(f"{ptx.name} does not match its source: run scripts/test-cuda --write")
        for architecture in (NEEDS.get(source.name, 75), 90):
            assemble(ptx, f"sm_{architecture}", options.verbose)


if __name__ == "__main__":
    main()
