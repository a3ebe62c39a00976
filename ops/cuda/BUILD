load("//tools:gpu_rules.bzl", "NEEDS_CUDA", "if_cuda")
load("//tools:layers.bzl", "later_folders")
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
    deps = ["//ops:backend"],
)

# The library where it can be built, and nothing elsewhere.
filegroup(
    name = "library",
    srcs = if_cuda([":liblockstep_cuda.so"]),
)

cc_binary(
    name = "liblockstep_cuda.so",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "*_test.cc",
            "entry.h",
            "loader.*",
        ],
    ),
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--no-undefined",
        "-ldl",
    ],
    linkshared = True,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":entry",
        "//base:clock",
        "//base:text",
        "//ops/cuda/kernels",
        "@cuda//:libraries",
    ],
)

unit_test(
    name = "backend_test",
    data = [":library"],
    deps = [
        ":loader",
        "//ops:conformance",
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
        exclude = ["*_test.cc"],
    ),
)
