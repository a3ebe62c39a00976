load("//tools:gpu_rules.bzl", "NEEDS_CUDA", "cuda_object")

KERNELS = {
    "batch_norm": [],
    "elementwise": [],
    "loss": [],
    "pool": [],
    "product": [
        "matrices.cuh",
        "panel.cuh",
    ],
}

SHARED_WITH_THE_HOST = [
    "//base:random",
    "//ops:kernel_math",
]

[
    cuda_object(
        name = name,
        src = name + ".cu",
        hdrs = headers + [
            name + ".h",
            "device.cuh",
            "site.h",
        ],
        target_compatible_with = NEEDS_CUDA,
        deps = SHARED_WITH_THE_HOST,
    )
    for name, headers in KERNELS.items()
]

cc_library(
    name = "kernels",
    srcs = KERNELS.keys(),
    hdrs = glob(["*.h"]),
    linkstatic = True,
    visibility = ["//ops/cuda:__pkg__"],
    deps = SHARED_WITH_THE_HOST + ["@cuda//:headers"],
)

filegroup(
    name = "sources",
    srcs = glob([
        "*.cu",
        "*.cuh",
        "*.h",
    ]),
    visibility = ["//worker:__pkg__"],
)
