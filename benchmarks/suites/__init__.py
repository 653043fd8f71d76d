"""A suite is a function of the scale and the threads that yields its cases."""

from benchmarks import prediction
from benchmarks.suites import arrays, files, gpu, kernel, memory, ray_train, scaling, small_calls, startup

SUITES = {
    "training": arrays.training,
    "methods": arrays.methods,
    "cv": arrays.cross_validation,
    "prediction": prediction.batches,
    "one-row": prediction.single_rows,
    "frames": small_calls.frames,
    "model-files": small_calls.model_files,
    "shap": prediction.explanations,
    "files": files.files,
    "ray-train": ray_train.ray_train,
    "memory": memory.memory,
    "large": memory.large,
    "scaling": scaling.scaling,
    "startup": startup.startup,
    "kernel": kernel.kernel,
    "gpu": gpu.gpu,
    "gpu-host": gpu.gpu_from_host,
}
SEEDED = ("training", "prediction")  # these also take the seed
QUICK = ("training",)
ON_REQUEST = ("large",)  # it takes 25 GB of disk, and 8 GB of memory
