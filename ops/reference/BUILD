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
        "attention.cc",
        "batch_norm.cc",
        "broadcast.cc",
        "conv.cc",
        "elementwise.cc",
        "layer_norm.cc",
        "loss.cc",
        "pool.cc",
        "rearrange.cc",
        "update.cc",
    ],
    deps = [
        "//base:random",
        "//ops:backend",
        "//ops:norm",
    ],
)
