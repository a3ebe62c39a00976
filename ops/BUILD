load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "backend",
    hdrs = ["collectives.h"],
    deps = [
        ":op",
        "//base:tracer",
    ],
)

unit(
    name = "conformance",
    srcs = [
        "conformance_cases.cc",
        "conformance_tensor_cases.cc",
    ],
    deps = [
        ":backend",
        "//base:random",
        "//ops/reference:backend",
    ],
)

unit(
    name = "conformance_suite",
    testonly = True,
    copts = UNHURRIED,
    deps = [
        ":conformance",
        "//base:testing",
    ],
    alwayslink = True,
)

unit(
    name = "formats",
    copts = ["-O3"],
    deps = [":kernel_math"],
)

unit(
    name = "row",
    test_deps = ["//ops/reference:backend"],
    deps = [":backend"],
)

unit(
    name = "collectives",
    deps = [":host_backend"],
)

unit(
    name = "host_backend",
    deps = [
        ":backend",
        "//base:cgroup",
        "//base:text",
    ],
)

# Free of Abseil and of the standard containers, so that CUDA kernels can include it.
cc_library(
    name = "kernel_math",
    hdrs = [
        "batch_norm_math.h",
        "dtype.h",
        "function.h",
        "loss_scale.h",
        "precision.h",
        "sample_score.h",
        "shard_info.h",
        "update_math.h",
        "window.h",
    ],
    deps = ["//base:math"],
)

OPERATORS = [
    "attention",
    "batch_norm",
    "broadcast",
    "conv",
    "elementwise",
    "layer_norm",
    "linear",
    "loss",
    "pool",
    "rearrange",
    "softmax",
    "update",
]

unit(
    name = "op",
    srcs = ["declare.cc"] + [name + ".cc" for name in OPERATORS],
    hdrs = [
        "declare.h",
        "gradient.h",
    ] + [name + ".h" for name in OPERATORS],
    deps = [
        ":formats",
        ":loops",
        "//base:status",
    ],
)

unit(
    name = "loops",
    deps = [":tensor"],
)

unit(
    name = "norm",
    copts = ["-O3"],
    deps = [
        ":host_backend",
        ":kernel_math",
    ],
)

unit(
    name = "optimizer",
    deps = [
        ":row",
        ":sum_tree",
    ],
)

unit(
    name = "packet",
    deps = [":backend"],
)

unit(
    name = "sum_tree",
    deps = ["//base:math"],
)

unit(
    name = "tensor",
    deps = [":kernel_math"],
)
