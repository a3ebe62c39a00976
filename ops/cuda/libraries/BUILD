load("//tools:gpu_rules.bzl", "NEEDS_CUDA")
load("//tools:precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS")
load("//tools:rules.bzl", "separate_library")

package(default_visibility = ["//ops/cuda:__subpackages__"])

# The seam between the back end and NVIDIA's libraries. NVRTC is real on both sides of it.
cc_library(
    name = "seam",
    srcs = ["nvrtc.cc"],
    hdrs = glob(["*.h"]),
    copts = PRECOMPILED_COPTS,
    linkstatic = True,
    target_compatible_with = NEEDS_CUDA,
    deps = PRECOMPILED + [
        "//base:file",
        "//ops/cuda:runtime",
        "//ops/cuda/kernels:headers",
        "@cuda//:nvrtc",
    ],
)

cc_library(
    name = "cudnn",
    srcs = ["cudnn.cc"],
    # It only plans, and compiles in a third of the time so.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
        "-ffunction-sections",
    ],
    linkstatic = True,
    deps = [
        ":seam",
        "@cuda//:cudnn_frontend",
    ],
    alwayslink = True,
)

separate_library(
    name = "libraries",
    srcs = [
        "cublas_lt.cc",
        "module.cc",
        "nccl.cc",
    ],
    copts = PRECOMPILED_COPTS,
    visibility = ["//visibility:public"],
    deps = PRECOMPILED + [
        ":cudnn",
        ":seam",
        "@cuda//:libraries",
    ],
    alwayslink = True,
)

filegroup(
    name = "sources",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
)
