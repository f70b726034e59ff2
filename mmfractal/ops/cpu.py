"""The compiled CPU back end."""

import os
from ctypes import POINTER, Structure, c_char_p, c_int64
from pathlib import Path

import torch

from mmfractal.errors import UserError

from .abi import BlockProblem, ConvolutionProblem, KernelUnavailableError, ProductProblem
from .kernel import Kernel

LIBRARY_PATH = Path(__file__).with_name("libmmfractal_cpu.so")
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


class CpuKernel(Kernel):
    dtypes = (torch.float32,)

    def __init__(self) -> None:
        if not LIBRARY_PATH.exists():
            raise KernelUnavailableError(
                "the CPU kernel was not built; install a C++ compiler (g++ or clang++), "
                "then reinstall mmfractal"
            )
        super().__init__(LIBRARY_PATH)
        self.library.mmfractal_instruction_sets.restype = c_int64
        self.library.mmfractal_has_threads.restype = c_int64
        self.library.mmfractal_has_vnni.restype = c_int64
        self._layers = {
            ConvolutionProblem: self.library.mmfractal_convolve,
            BlockProblem: self.library.mmfractal_half_block,
            ProductProblem: self.library.mmfractal_multiply,
        }
        for problem, function in self._layers.items():
            function.restype, function.argtypes = c_char_p, [POINTER(problem)]
        #: Those that this processor can run, the widest last.
        self.instruction_sets = INSTRUCTION_SETS[: self.library.mmfractal_instruction_sets()]

    @property
    def instruction_set(self) -> str:
        """The widest one, unless ``MMFRACTAL_CPU_ISA`` names another."""
        name = os.environ.get("MMFRACTAL_CPU_ISA") or self.instruction_sets[-1]
        if name not in self.instruction_sets:
            raise UserError(
                f"MMFRACTAL_CPU_ISA is {name!r}, but this machine runs only "
                f"{', '.join(self.instruction_sets)}."
            )
        return name

    @property
    def has_vnni(self) -> bool:
        """Whether int8 products take one instruction. ``MMFRACTAL_CPU_VNNI=0`` does without."""
        index = c_int64(INSTRUCTION_SETS.index(self.instruction_set))
        return os.environ.get("MMFRACTAL_CPU_VNNI") != "0" and bool(
            self.library.mmfractal_has_vnni(index)
        )

    def describe(self) -> str:
        if not self.library.mmfractal_has_threads():
            return f"{self.instruction_set}, 1 thread: built without OpenMP"
        threads = torch.get_num_threads()
        return f"{self.instruction_set}, {threads} thread{'s' * (threads > 1)}"

    def configure(self, problem: Structure, device: torch.device | None = None) -> None:
        problem.threads = torch.get_num_threads()
        problem.instruction_set = INSTRUCTION_SETS.index(self.instruction_set)

    def run(self, problem: ConvolutionProblem | BlockProblem | ProductProblem) -> None:
        """One of the layers around the scan."""
        self.configure(problem)
        if failure := self._layers[type(problem)](problem):
            raise RuntimeError(f"The CPU kernel failed: {failure.decode()}.")
