load("//tools:gpu_rules.bzl", "NEEDS_CUDA", "cuda_object")

package(default_visibility = ["//ops/cuda:__subpackages__"])

SOURCES = glob(["*.cu"])

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//base:random",
        "//ops:kernel_math",
        "@cuda//:headers",
    ],
)

[
    cuda_object(
        name = source.removesuffix(".cu"),
        src = source,
        hdrs = glob(["*.cuh"]),
        target_compatible_with = NEEDS_CUDA,
        deps = [":headers"],
    )
    for source in SOURCES
]

cc_library(
    name = "kernels",
    srcs = [source.removesuffix(".cu") for source in SOURCES],
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [":headers"],
)

# For the emulator, which compiles the same sources for the host.
cc_library(
    name = "text",
    textual_hdrs = SOURCES + glob(["*.cuh"]),
    deps = [":headers"],
)

filegroup(
    name = "sources",
    srcs = SOURCES + glob([
        "*.cuh",
        "*.h",
    ]),
    visibility = ["//worker:__pkg__"],
)

exports_files(["pointers.h"])
