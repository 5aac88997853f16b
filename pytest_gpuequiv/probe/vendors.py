"""Tells the files of NVIDIA and of the frameworks from the user's own, by their paths."""

import re

_NVIDIAS_NAMES = (
    "cublas|cudnn|cudss|cufft|cufile|curand|cusolver|cusparse|cutensor|nccl|npp|nvjpeg|nvshmem",
    "nvidia-|nvrtc|nvJitLink",
    "nvinfer|nvonnxparser|tensorrt_rtx",  # TensorRT
    "custatevec|cudensitymat|cupauliprop|nvcomp|nvimgcodec|nvtiff|nvoptix|dali[._]",
    "cudf|cugraph|cuml[.+]|cuvs|kvikio|raft[.]|rmm[.]",  # RAPIDS
)
_NVIDIA = f"/lib({'|'.join(_NVIDIAS_NAMES)})[^/]*so"
_FRAMEWORKS = (
    "/lib(torch|torch_cuda[a-z_]*|torch_cpu|torch_python|torch_nvshmem|c10|c10_cuda)[.]so",
    "/cupy/(_core|cuda|fft|random)/",
    "/(cupy_backends|cupyx|jaxlib|jax_plugins|jax_cuda[0-9]+_plugin)/",
    "/(site|dist)-packages/(cudf|pylibcudf|cuml|cugraph|pylibcugraph|cuvs|pylibraft|rmm|tensorrt[a-z_]*)/",
    "/(site|dist)-packages/tensorflow/",
    "/lib(tensorflow[a-z_]*|onnxruntime[a-z_]*)[.]so",
)
# The probe reads this too, so it must mean the same as a POSIX extended regular expression.
VENDOR_FILES = "|".join((_NVIDIA, *_FRAMEWORKS))


def is_vendors(path: str) -> bool:
    return bool(re.search(VENDOR_FILES, path))


def is_nvidias(path: str) -> bool:
    return bool(re.search(_NVIDIA, path))
