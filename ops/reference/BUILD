load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "backend",
    deps = [
        ":kernels",
        "//ops:host_backend",
    ],
)

unit(
    name = "kernels",
    srcs = [
        "batch_norm.cc",
        "conv.cc",
        "elementwise.cc",
        "loss.cc",
        "pool.cc",
        "update.cc",
    ],
    deps = [
        "//base:random",
        "//ops:backend",
        "//ops:norm",
    ],
)
