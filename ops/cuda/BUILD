load("//tools:gpu_rules.bzl", "NEEDS_CUDA", "backend_library", "if_cuda")
load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS")
load("//tools:rules.bzl", "unit", "unit_test")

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

# The back end. It reaches NVIDIA's libraries by their C functions alone, so tests can link a
# emulator for those.
cc_library(
    name = "backend",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "*_test.cc",
            "entry.h",
            "loader.*",
            "testing.h",
        ],
    ),
    copts = PRECOMPILED_COPTS,
    linkstatic = True,
    target_compatible_with = NEEDS_CUDA,
    visibility = [":__subpackages__"],
    deps = PRECOMPILED + [
        ":entry",
        "//base:text",
        "//ops:core/collectives",
        "//ops:defs/all",
        "//ops/cuda/kernels:headers",
    ],
    alwayslink = True,
)

exports_files(["exports.lds"])

backend_library(
    name = "liblockstep_cuda.so",
    deps = [
        "//ops/cuda/kernels",
        "@cuda//:libraries",
    ],
)

unit(
    name = "testing",
    testonly = True,
    data = [
        ":library",
        "//ops/cuda/emulator",
    ],
    deps = [":loader"],
)

unit_test(
    name = "backend_test",
    deps = [
        ":testing",
        "//ops:conformance/suite",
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
        ],
        exclude = ["*test*"],
    ),
)
