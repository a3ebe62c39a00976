load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "core/backend",
    hdrs = ["core/collectives.h"],
    deps = [
        ":core/op",
        "//base:tracer",
    ],
)

unit(
    name = "conformance/conformance",
    srcs = [
        "conformance/cases.cc",
        "conformance/language_cases.cc",
        "conformance/tensor_cases.cc",
    ],
    deps = [
        ":core/backend",
        "//base:random",
        "//ops/reference:backend",
    ],
)

unit(
    name = "conformance/suite",
    testonly = True,
    copts = UNHURRIED,
    deps = [
        ":conformance/conformance",
        "//base:testing",
    ],
    alwayslink = True,
)

unit(
    name = "core/formats",
    copts = ["-O3"],
    # .bazelrc names it.
    unity = False,
    deps = [":kernel_math"],
)

unit(
    name = "optim/flat_buffer",
    test_deps = ["//ops/reference:backend"],
    deps = [
        ":core/backend",
        ":optim/update",
    ],
)

unit(
    name = "core/collectives",
    deps = [":core/host_backend"],
)

unit(
    name = "core/host_backend",
    deps = [
        ":core/backend",
        "//base:cgroup",
        "//base:text",
    ],
)

# Free of Abseil and of the standard containers, so that CUDA kernels can include it.
cc_library(
    name = "kernel_math",
    hdrs = [
        "core/dtype.h",
        "core/function.h",
        "core/precision.h",
        "core/shard_info.h",
        "core/window.h",
        "defs/attention_math.h",
        "defs/batch_norm_math.h",
        "defs/integer_math.h",
        "defs/sample_score.h",
        "optim/loss_scale.h",
        "optim/update_math.h",
    ],
    deps = ["//base:math"],
)

unit(
    name = "core/op",
    srcs = ["core/declare.cc"],
    hdrs = [
        "core/declare.h",
        "core/gradient.h",
    ],
    deps = [
        ":core/formats",
        ":core/tensor",
        "//base:status",
    ],
)

unit(
    name = "core/loops",
    deps = [":core/tensor"],
)

unit(
    name = "optim/norm",
    copts = ["-O3"],
    deps = [
        ":core/host_backend",
        ":kernel_math",
    ],
)

unit(
    name = "optim/optimizer",
    srcs = ["optim/moving_average.cc"],
    hdrs = ["optim/moving_average.h"],
    deps = [
        ":defs/elementwise",
        ":optim/flat_buffer",
        ":optim/orthogonaliser",
        ":optim/partition",
        ":optim/sum_tree",
    ],
)

unit(
    name = "core/microbatch",
    deps = [":core/backend"],
)

unit(
    name = "optim/sum_tree",
    deps = ["//base:math"],
)

unit(
    name = "core/tensor",
    deps = [":kernel_math"],
)

unit(
    name = "defs/all",
    deps = [
        ":defs/attention",
        ":defs/batch_norm",
        ":defs/conv",
        ":defs/fused",
        ":defs/gate",
        ":defs/indexing",
        ":defs/integer",
        ":defs/layer_norm",
        ":defs/loss",
        ":defs/pool",
        ":defs/random",
        ":defs/rotary",
        ":defs/softmax",
        ":defs/strided_copy",
        ":optim/update",
    ],
)

unit(
    name = "defs/attention",
    deps = [":defs/broadcast"],
)

unit(
    name = "defs/batch_norm",
    deps = [
        ":core/op",
        ":defs/strided_copy",
    ],
)

unit(
    name = "defs/broadcast",
    deps = [
        ":core/loops",
        ":defs/elementwise",
    ],
)

unit(
    name = "defs/conv",
    deps = [":defs/linear"],
)

unit(
    name = "defs/elementwise",
    deps = [":core/op"],
)

unit(
    name = "defs/fused",
    deps = [":core/op"],
)

unit(
    name = "defs/indexing",
    deps = [":core/op"],
)

unit(
    name = "defs/integer",
    deps = [":defs/broadcast"],
)

unit(
    name = "defs/layer_norm",
    deps = [":core/op"],
)

unit(
    name = "defs/linear",
    deps = [":core/op"],
)

unit(
    name = "defs/loss",
    deps = [
        ":defs/broadcast",
        ":defs/elementwise",
    ],
)

unit(
    name = "defs/pool",
    deps = [":core/op"],
)

unit(
    name = "defs/random",
    deps = [":core/op"],
)

unit(
    name = "defs/softmax",
    deps = [":defs/elementwise"],
)

unit(
    name = "defs/strided_copy",
    deps = [
        ":core/loops",
        ":core/op",
    ],
)

unit(
    name = "optim/update",
    deps = [":core/op"],
)

unit(
    name = "defs/gate",
    deps = [":core/op"],
)

unit(
    name = "defs/rotary",
    deps = [":defs/elementwise"],
)

unit(
    name = "optim/orthogonaliser",
    deps = [
        ":core/backend",
        ":defs/broadcast",
        ":defs/linear",
        ":optim/update",
    ],
)

unit(
    name = "optim/partition",
    deps = ["//base:math"],
)

unit(
    name = "optim/flat_norm",
    deps = [
        ":optim/flat_buffer",
        ":optim/norm",
    ],
)

exports_files([
    "core/function.h",
    "core/shard_info.h",
])

unit(
    name = "defs/row_form",
    deps = [
        ":core/op",
        ":defs/broadcast",
        ":defs/elementwise",
        ":defs/gate",
        ":defs/layer_norm",
        ":defs/linear",
        ":defs/softmax",
    ],
)

unit(
    name = "core/uploader",
    deps = [
        ":core/backend",
        "//base:math",
    ],
)

folder_library(subpackages = [
    "cpu",
    "cuda",
    "reference",
])
