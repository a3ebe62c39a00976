load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "arena",
    deps = ["//ops:core/backend"],
)

unit(
    name = "differentiate",
    deps = [
        ":graph",
        "//ops:defs/elementwise",
    ],
)

unit(
    name = "graph",
    deps = ["//ops:core/op"],
)

unit(
    name = "passes",
    deps = [
        ":graph",
        "//ops:defs/batch_norm",
        "//ops:defs/broadcast",
        "//ops:defs/conv",
        "//ops:defs/pool",
    ],
)

unit(
    name = "plan",
    deps = [
        ":arena",
        ":graph",
        ":packed_weights",
    ],
)

unit(
    name = "fuse",
    deps = [
        ":graph",
        "//ops:defs/broadcast",
        "//ops:defs/fused",
    ],
)

unit(
    name = "packed_weights",
    deps = ["//ops:core/backend"],
)
