"""Compiles the CUDA source at the given path to PTX, on standard output, with NVIDIA's NVRTC."""

import ctypes
import sys
import sysconfig
from pathlib import Path

# Every GPU from Volta on can compile PTX for this. Fusing would change how results are rounded.
OPTIONS = [b"--gpu-architecture=compute_70", b"--std=c++17", b"--fmad=false"]


def load() -> ctypes.CDLL:
    folder = Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvrtc/lib")
    # The compiler opens this by its bare name, and so finds it only if it is already loaded.
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(next(folder.glob("libnvrtc.so.*"))))


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    if getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size)):
        sys.exit(f"NVRTC gave no {what}")
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def main(source: Path) -> None:
    nvrtc, program = load(), ctypes.c_void_p()
    text, name = source.read_bytes(), source.name.encode()
    if status := nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, name, 0, None, None):
        sys.exit(f"nvrtcCreateProgram failed with {status}")
    options = [*OPTIONS, b"--include-path=" + bytes(source.parent)]
    array = (ctypes.c_char_p * len(options))(*options)
    status = nvrtc.nvrtcCompileProgram(program, len(options), array)
    sys.stderr.write(fetch(nvrtc, program, "ProgramLog"))
    if status:
        sys.exit(1)
    sys.stdout.write(fetch(nvrtc, program, "PTX"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
