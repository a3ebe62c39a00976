load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "folder_library", "unit")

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
        "//ops:defs/attention",
        "//ops:defs/batch_norm",
        "//ops:defs/broadcast",
        "//ops:defs/conv",
        "//ops:defs/loss",
        "//ops:defs/pool",
    ],
)

unit(
    name = "plan",
    deps = [
        ":arena",
        ":graph",
        ":hand_over",
        ":packed_weights",
    ],
)

unit(
    name = "fuse",
    deps = [
        ":graph",
        ":open_chain",
        "//ops:defs/broadcast",
        "//ops:defs/fused",
    ],
)

unit(
    name = "packed_weights",
    deps = [
        ":graph",
        "//ops:core/backend",
    ],
)

unit(
    name = "hand_over",
    deps = [":graph"],
)

unit(
    name = "narrow_base",
    deps = [
        ":graph",
        "//ops:defs/elementwise",
        "//ops:defs/indexing",
        "//ops:defs/linear",
        "//ops:defs/loss",
    ],
)

unit(
    name = "recompute",
    deps = [
        ":graph",
        "//ops:defs/batch_norm",
        "//ops:defs/conv",
    ],
)

unit(
    name = "open_chain",
    deps = [
        ":graph",
        "//ops:defs/fused",
    ],
)

unit(
    name = "fuse_kernels",
    test_deps = [
        ":differentiate",
        ":passes",
        "//ops:defs/all",
        "//ops/cuda:test_subject",
    ],
    deps = [
        ":graph",
        ":open_chain",
        "//ops:core/loops",
        "//ops:defs/broadcast",
        "//ops:defs/elementwise",
        "//ops:defs/linear",
        "//ops:defs/row_form",
    ],
)

folder_library()
