load("@deps//:prefix.bzl", "DEPS")
load("//tools:gpu_rules.bzl", "NEEDS_CUDA", "backend_library", "if_cuda")
load("//tools:precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS")
load("//tools:rules.bzl", "separate_library")

# The CUDA back end with plain loops in place of NVIDIA's libraries and of a GPU. It never ships.
package(default_testonly = True)

KERNELS = [
    "attention",
    "attention_inputs",
    "depthwise",
    "fp8",
    "multiply",
    "batch_norm",
    "convert",
    "elementwise",
    "expand",
    "linear_loss",
    "loss",
    "strided_index",
    "indexing",
    "pool",
    "product",
    "reduce",
    "update",
]

[
    genrule(
        name = name + "_source",
        outs = [name + ".cu.cc"],
        cmd = "echo '#include \"ops/cuda/emulator/shim.h\"\n#include \"ops/cuda/kernels/%s.cu\"' >$@" % name,
    )
    for name in KERNELS
]

cc_library(
    name = "kernels",
    srcs = [name + ".cu.cc" for name in KERNELS] + ["shim.h"],
    copts = [
        "-O1",
        "-w",
        "-fno-strict-aliasing",
        # A GPU faults on a misaligned access, and so must this.
        "-fsanitize=alignment",
        "-fsanitize-trap=alignment",
    ],
    linkstatic = True,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":threads",
        "//ops/cuda/kernels:text",
    ],
)

cc_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
    # Its checked longjmp refuses to change stacks.
    copts = ["-U_FORTIFY_SOURCE"],
    linkstatic = True,
    target_compatible_with = NEEDS_CUDA,
    deps = ["@cuda//:headers"],
)

separate_library(
    name = "libraries",
    srcs = [
        "call.h",
        "cublas_lt.cc",
        "cudnn.cc",
        "cudnn_attention.cc",
        "machine.cc",
        "machine.h",
        "module.cc",
        "nccl.cc",
        "runtime.cc",
    ],
    copts = PRECOMPILED_COPTS + [
        "-O1",
        "-DHOST_COMPILER=\"%s/bin/g++\"" % DEPS,
    ],
    target_compatible_with = NEEDS_CUDA,
    deps = PRECOMPILED + [
        ":threads",
        "//base:file",
        "//base:process",
        "//ops/cpu:backend",
        "//ops/cuda/libraries:seam",
    ],
    alwayslink = True,
)

backend_library(
    name = "libemulator.so",
    deps = [
        ":kernels",
        ":libraries",
    ],
)

filegroup(
    name = "emulator",
    srcs = if_cuda([":libemulator.so"]),
    visibility = ["//visibility:public"],
)
