load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")
load(":targets.bzl", "HIGHWAY_DEFINES", "KERNEL_COPTS")

package(default_visibility = later_folders())

unit(
    name = "backend",
    test_deps = ["//ops:conformance/suite"],
    deps = [
        ":conv",
        ":nn",
        "//ops:core/host_backend",
    ],
)

unit(
    name = "runtime",
    srcs = [
        "runtime/rows.cc",
        "runtime/sums.cc",
        "runtime/widened.cc",
    ],
    hdrs = glob(
        ["runtime/*.h"],
        exclude = ["runtime/thread_pool.h"],
    ),
    copts = KERNEL_COPTS,
    defines = HIGHWAY_DEFINES,
    visibility = ["//visibility:private"],
    deps = [
        ":runtime/thread_pool",
        "//ops:core/backend",
        "//ops:core/loops",
        "//ops:defs/elementwise",
        "@deps//:highway",
    ],
)

unit(
    name = "gemm",
    srcs = glob(["gemm/*.cc"]),
    hdrs = glob(["gemm/*.h"]),
    copts = KERNEL_COPTS,
    visibility = ["//visibility:private"],
    deps = [
        ":runtime",
        "//ops:defs/linear",
    ],
)

unit(
    name = "conv",
    srcs = glob(["conv/*.cc"]),
    hdrs = glob(["conv/*.h"]),
    copts = KERNEL_COPTS,
    visibility = ["//visibility:private"],
    deps = [
        ":gemm",
        "//ops:defs/conv",
        "@deps//:onednn",
    ],
)

unit(
    name = "nn",
    srcs = glob(["nn/*.cc"]),
    hdrs = glob(["nn/*.h"]),
    copts = KERNEL_COPTS,
    visibility = ["//visibility:private"],
    deps = [
        ":conv",
        "//base:random",
        "//ops:defs/all",
        "//ops:optim/norm",
    ],
)

unit(
    name = "runtime/thread_pool",
    visibility = ["//visibility:private"],
    deps = [
        "//base:clock",
        "//ops:core/host_backend",
    ],
)
