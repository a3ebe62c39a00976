load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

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
    # Leaves the baseline, AVX2, AVX-512 and NEON. The kernels keep vectors in arrays, which needs
    # their length at compile time.
    defines = ["HWY_DISABLED_TARGETS='(%s)'" % "|".join(["HWY_" + name for name in [
        "SSSE3",
        "SSE4",
        "AVX3_DL",
        "AVX3_ZEN4",
        "AVX3_SPR",
        "AVX10_2",
        "NEON_BF16",
        "ALL_SVE",
    ]])],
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
