load("//tools:gpu_rules.bzl", "NEEDS_CUDA", "backend_library", "if_cuda")
load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS")
load("//tools:rules.bzl", "embedded_files", "package_objects", "separate_library", "unit", "unit_test")

package(default_visibility = later_folders())

# All that the program links. It needs nothing of CUDA.
unit(
    name = "loader",
    linkopts = ["-ldl"],
    deps = [
        ":entry",
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "entry",
    deps = ["//ops:core/backend"],
)

# The library where it can be built, and nothing elsewhere.
filegroup(
    name = "library",
    srcs = if_cuda([":liblockstep_cuda.so"]),
)

separate_library(
    name = "runtime",
    srcs = ["runtime.cc"],
    hdrs = ["runtime.h"],
    copts = PRECOMPILED_COPTS,
    target_compatible_with = NEEDS_CUDA,
    visibility = [":__subpackages__"],
    deps = PRECOMPILED + [
        "//base:status",
        "//base:text",
        "@cuda//:headers",
    ],
)

embedded_files(
    name = "kernel_headers",
    srcs = glob(["fusion/*.cuh"]) + [
        "//base:math.h",
        "//base:philox.h",
        "//ops:core/function.h",
        "//ops:core/shard_info.h",
        "//ops/cuda/kernels:pointers.h",
    ],
    function = "lockstep::ops::cuda::KernelHeaders",
    header = "ops/cuda/fusion/headers.h",
)

# The back end. It reaches NVIDIA's libraries through libraries/ alone, so tests can link an
# emulator for those.
separate_library(
    name = "backend",
    srcs = glob(
        [
            "*.cc",
            "*.h",
            "fusion/*.cc",
            "fusion/*.h",
        ],
        exclude = [
            "**/*_test.cc",
            "runtime.*",
            "entry.h",
            "loader.*",
            "test_subject.h",
            "testing.h",
        ],
    ) + ["kernel_headers.cc"],
    copts = PRECOMPILED_COPTS,
    target_compatible_with = NEEDS_CUDA,
    deps = PRECOMPILED + [
        ":entry",
        ":runtime",
        "//base:file",
        "//base:text",
        "//ops:core/collectives",
        "//ops:core/uploader",
        "//ops:defs/all",
        "//ops:defs/row_form",
        "//ops/cuda/kernels:headers",
        "//ops/cuda/libraries:seam",
    ],
    alwayslink = True,
)

exports_files(["exports.lds"])

backend_library(
    name = "liblockstep_cuda.so",
    deps = [
        "//ops/cuda/kernels",
        "//ops/cuda/libraries",
    ],
)

unit(
    name = "testing",
    testonly = True,
    data = [
        ":library",
        "//ops/cuda/emulator",
    ],
    defines = if_cuda(["LOCKSTEP_HAS_EMULATOR"]),
    deps = [":loader"],
)

unit(
    name = "test_subject",
    testonly = True,
    deps = [
        ":testing",
        "//ops:conformance/suite",
    ],
)

unit_test(
    name = "backend_test",
    deps = [
        ":test_subject",
        "//ops:core/collectives",
    ],
)

# For the build's identity, which must not depend on whether there is nvcc.
filegroup(
    name = "sources",
    srcs = glob(
        [
            "*.cc",
            "*.h",
            "fusion/*",
        ],
        exclude = ["**/*test*"],
    ) + ["//ops/cuda/libraries:sources"],
)

unit_test(
    name = "attention_test",
    deps = [
        ":test_subject",
    ],
)

package_objects()
