"""The CUDA back end."""

import os
from contextlib import AbstractContextManager
from ctypes import POINTER, c_char_p, c_int64
from pathlib import Path

import torch

from .abi import FilterProblem, KernelUnavailableError, NormProblem, ScanProblem, TableProblem
from .kernel import Kernel

LIBRARY_PATH = Path(__file__).with_name("libmmfractal_cuda.so")

_DRIVER_ERRORS = (
    "cudaErrorInsufficientDriver",
    "cudaErrorUnsupportedPtxVersion",
    "cudaErrorCallRequiresNewerDriver",
)
_IMAGE_ERRORS = ("cudaErrorNoKernelImageForDevice", "cudaErrorInvalidDeviceFunction")


def library_path() -> Path:
    """The installed library, unless ``MMFRACTAL_CUDA_LIBRARY`` names another build."""
    named = os.environ.get("MMFRACTAL_CUDA_LIBRARY")
    return Path(named).absolute() if named else LIBRARY_PATH


def _release(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


class CudaKernel(Kernel):
    """The CUDA library. It loads without a GPU; ``open`` also prepares it for one."""

    dtypes = (torch.float32, torch.bfloat16, torch.float16)
    channel_multiple = 8
    alignment = 16

    #: The kernels cut a sequence into enough chunks to keep this many busy.
    multiprocessors = 0

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise KernelUnavailableError(
                "the CUDA kernel was not built; install the CUDA toolkit or run "
                "`pip install 'cuda-toolkit[nvcc,nvvm,crt]'`, then reinstall mmfractal"
                if path == LIBRARY_PATH
                else f"{path} does not exist; correct or unset MMFRACTAL_CUDA_LIBRARY"
            )
        super().__init__(path)
        library = self.library
        library.mmfractal_runtime_version.restype = c_int64
        library.mmfractal_driver_version.restype = c_int64
        library.mmfractal_architectures.restype = c_char_p
        library.mmfractal_probe.restype, library.mmfractal_probe.argtypes = c_char_p, [c_int64]
        self._others = {
            NormProblem: library.mmfractal_normalise,
            FilterProblem: library.mmfractal_filter,
            TableProblem: library.mmfractal_tabulate,
        }
        for problem, function in self._others.items():
            function.restype, function.argtypes = c_char_p, [POINTER(problem)]

    @classmethod
    def open(cls, device: torch.device) -> "CudaKernel":
        """Raises ``KernelUnavailableError`` unless the kernels can run on ``device``."""
        if torch.version.hip:
            raise KernelUnavailableError("the CUDA kernel does not run on AMD GPUs")
        kernel = cls(library_path())
        if not torch.cuda.is_available():
            raise KernelUnavailableError("PyTorch sees no GPU; check the driver with nvidia-smi")
        with kernel.on_device(device):
            index = torch.cuda.current_device()
            gpu = torch.cuda.get_device_properties(index)
            kernel.check_device(index, f"{gpu.major}.{gpu.minor}")
        kernel.multiprocessors = gpu.multi_processor_count
        return kernel

    @property
    def release(self) -> str:
        """That of the CUDA compiler which built the library."""
        return _release(self.library.mmfractal_runtime_version())

    @property
    def driver_release(self) -> str | None:
        """The newest CUDA release that the driver supports, or ``None`` without a driver."""
        version = self.library.mmfractal_driver_version()
        return _release(version) if version else None

    @property
    def architectures(self) -> list[str]:
        """The compute capabilities that the library was built for, such as ``9.0``."""
        return [f"{int(code) / 100}" for code in self.library.mmfractal_architectures().split(b",")]

    def check_device(self, index: int, capability: str) -> None:
        """Have the driver load a kernel on GPU ``index``, and explain a refusal."""
        error = (self.library.mmfractal_probe(index) or b"").decode()
        if error in _DRIVER_ERRORS:
            raise KernelUnavailableError(
                f"the NVIDIA driver (for CUDA {self.driver_release}) is too old for a kernel "
                f"built with CUDA {self.release}; update the driver, or reinstall mmfractal with "
                f"CUDA_HOME set to an older toolkit"
            )
        if error in _IMAGE_ERRORS:
            raise KernelUnavailableError(
                f"the CUDA kernel was built for compute capability "
                f"{', '.join(self.architectures)} and this GPU has {capability}; "
                f"reinstall mmfractal with TORCH_CUDA_ARCH_LIST={capability}"
            )
        if error:
            raise KernelUnavailableError(
                f"loading the CUDA kernel gave {error}; check the GPU with nvidia-smi"
            )

    def describe(self) -> str:
        return f"CUDA {self.release}, for compute capability {', '.join(self.architectures)}"

    @classmethod
    def can_fuse(cls, channels: int, rank: int) -> bool:
        """The limits are those of shared memory, in ``kernels/cuda/plan.cuh``."""
        return channels % cls.channel_multiple == 0 and channels <= 2048 and rank <= 48

    def on_device(self, device: torch.device) -> AbstractContextManager[object]:
        return torch.cuda.device(device)

    def queue(self, device: torch.device) -> tuple[int, int]:
        """The index of the current device, and the handle of its current stream."""
        return torch.cuda.current_device(), torch.cuda.current_stream(device).cuda_stream

    def configure(self, problem: ScanProblem, device: torch.device) -> None:
        problem.device, problem.stream = self.queue(device)
        problem.multiprocessors = self.multiprocessors

    def run(
        self, problem: NormProblem | FilterProblem | TableProblem, device: torch.device
    ) -> None:
        """One of the kernels beside the scan."""
        with self.on_device(device):
            problem.device, problem.stream = self.queue(device)
            if failure := self._others[type(problem)](problem):
                raise RuntimeError(f"The CUDA kernel failed: {failure.decode()}.")
