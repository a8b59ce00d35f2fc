"""Reads the machine code that the vendors' compilers make: its registers, its spills and its matrix instructions."""

import ctypes
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

# An instruction's address, its text, and where it may branch to.
Instruction = tuple[int, str, int | None]


class Usage(NamedTuple):
    kernels: int
    # The most that any kernel uses.
    registers: int
    spills: int
    # Those within a loop.
    matrix_instructions: int


def output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def nvidia_functions(image: Path, tools: Path) -> list[list[Instruction]]:
    def instruction(address: str, text: str) -> Instruction:
        target = re.search(r"\bBRA\b.*0x(\w+)", text)
        return int(address, 16), text, int(target[1], 16) if target else None

    functions = output("env", f"NVDISASM_PATH={tools}", tools / "cuobjdump", "-sass", image).split("Function :")
    return [[instruction(*it) for it in re.findall(r"/\*([0-9a-f]+)\*/\s+(.*);", text)] for text in functions]


@cache
def llvm() -> ctypes.CDLL:
    """The library that ROCm's compiler uses."""
    library = ctypes.CDLL(str(next(Path(os.environ["ROCM_PATH"]).rglob("libLLVM*.so"))))
    for part in "TargetInfo", "TargetMC", "Disassembler":
        library[f"LLVMInitializeAMDGPU{part}"]()
    library.LLVMCreateDisasmCPU.restype = ctypes.c_void_p
    return library


def amd_instructions(image: Path, target: str) -> list[Instruction]:
    place = re.findall(r"\.text +PROGBITS +\w+ (\w+) (\w+)", output("readelf", "--wide", "--sections", image))[0]
    code, text = image.read_bytes()[int(place[0], 16) :][: int(place[1], 16)], ctypes.create_string_buffer(256)
    context = ctypes.c_void_p(llvm().LLVMCreateDisasmCPU(b"amdgcn-amd-amdhsa", target.encode(), None, 0, None, None))
    address, instructions = 0, list[Instruction]()
    while rest := code[address : address + 16]:
        numbers = ctypes.c_uint64(len(rest)), ctypes.c_uint64(address)
        length = llvm().LLVMDisasmInstruction(context, rest, *numbers, text, ctypes.c_size_t(len(text)))
        # A branch counts words from the next instruction.
        jump = address + 4 + 4 * int.from_bytes(rest[:2], "little", signed=True)
        instructions.append((address, text.value.decode(), jump if b"branch" in text.value else None))
        address += length or 4
    llvm().LLVMDisasmDispose(context)
    return instructions


def matrix_instructions_in_loops(instructions: list[Instruction]) -> int:
    loops = [range(target, address) for address, _, target in instructions if target is not None]
    places = (address for address, text, _ in instructions if re.search("HMMA|v_mfma|v_wmma", text))
    return sum(any(place in loop for loop in loops) for place in places)


def usage(image: Path, target: str, tools: Path) -> Usage:
    """`tools` has NVIDIA's cuobjdump and nvdisasm."""
    if image.suffix == ".cubin":
        text = output(tools / "cuobjdump", "-res-usage", image)
        # Spills go to the stack.
        registers, spills = ([int(it) for it in re.findall(rf"\b{name}:(\d+)", text)] for name in ("REG", "STACK"))
        functions = nvidia_functions(image, tools)
    else:
        # The metadata is MessagePack, in which a small number is one byte, perhaps after a marker.
        fields = (rb"\.vgpr_count(?:\xcc?([^\xcd])|\xcd(..))", rb"\.vgpr_spill_count(?:\xcc?([^\xcd])|\xcd(..))")
        contents = image.read_bytes()
        registers, spills = ([int.from_bytes(a + b) for a, b in re.findall(it, contents, re.DOTALL)] for it in fields)
        functions = [amd_instructions(image, target)]
    if not registers or len(registers) != len(spills):
        sys.exit(f"{image.name} describes no kernel")
    return Usage(len(registers), max(registers), sum(spills), sum(map(matrix_instructions_in_loops, functions)))
