load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "package_objects", "program", "unit", "unit_test")
load(":targets.bzl", "HIGHWAY_DEFINES", "KERNEL_COPTS")

package(default_visibility = later_folders())

unit(
    name = "backend",
    deps = [
        ":conv",
        ":nn",
        ":runtime/instruction_set",
        "//ops:core/host_backend",
    ],
)

# Highway includes a source again for each instruction set, so kernels cannot share a text.
unit(
    name = "runtime",
    srcs = [
        "runtime/rows.cc",
        "runtime/slices.cc",
        "runtime/sums.cc",
        "runtime/widened.cc",
    ],
    hdrs = glob(
        ["runtime/*.h"],
        exclude = [
            "runtime/instruction_set.h",
            "runtime/thread_pool.h",
        ],
    ),
    copts = KERNEL_COPTS,
    unity = False,
    visibility = ["//visibility:private"],
    deps = [
        ":runtime/instruction_set",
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
    unity = False,
    visibility = ["//bench:__pkg__"],
    deps = [
        ":runtime",
        "//ops:defs/attention",
        "//ops:defs/linear",
    ],
)

unit(
    name = "conv",
    srcs = glob(["conv/*.cc"]),
    hdrs = glob(["conv/*.h"]),
    copts = KERNEL_COPTS,
    unity = False,
    visibility = ["//visibility:private"],
    deps = [
        ":gemm",
        "//ops:defs/conv",
    ],
)

unit(
    name = "nn",
    srcs = glob(["nn/*.cc"]),
    hdrs = glob(["nn/*.h"]),
    copts = KERNEL_COPTS,
    unity = False,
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
        "//base:process",
        "//ops:core/host_backend",
    ],
)

unit(
    name = "runtime/instruction_set",
    defines = HIGHWAY_DEFINES,
    deps = [
        "//base:status",
        "//base:text",
        "@deps//:highway",
    ],
)

unit_test(
    name = "kernels_test",
    data = ["digests.txt"],
    deps = [
        ":backend",
        "//base:file",
        "//ops:conformance/suite",
    ],
)

program(
    name = "print_digests",
    testonly = True,
    srcs = ["print_digests.cc"],
    deps = [
        ":backend",
        "//ops:conformance/conformance",
    ],
)

package_objects()
