load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")
load(":targets.bzl", "HIGHWAY_DEFINES")

package(default_visibility = later_folders())

unit(
    name = "backend",
    test_deps = ["//ops:conformance_suite"],
    deps = [
        ":kernel",
        "//ops:host_backend",
    ],
)

unit(
    name = "kernel",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "backend*",
            "conv_onednn.h",
            "kernel.h",
            "rows.h",
            "thread_pool*",
            "widened.h",
        ],
    ),
    hdrs = [
        "conv_onednn.h",
        "rows.h",
        "widened.h",
    ],
    copts = [
        "-O3",
        # Scratch memory is declared as floats, and holds whatever a kernel needs.
        "-fno-strict-aliasing",
        # Warns about passing vectors to functions that are always inlined.
        "-Wno-psabi",
    ],
    defines = HIGHWAY_DEFINES,
    visibility = ["//visibility:private"],
    deps = [
        ":thread_pool",
        "//base:random",
        "//ops:backend",
        "//ops:norm",
        "@deps//:highway",
        "@deps//:onednn",
    ],
)

unit(
    name = "thread_pool",
    visibility = ["//visibility:private"],
    deps = [
        "//base:clock",
        "//ops:host_backend",
    ],
)
