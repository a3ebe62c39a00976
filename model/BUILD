load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "folder_library", "unit", "unit_test")

package(default_visibility = later_folders())

unit(
    name = "layers/layers",
    deps = [
        ":layers/module",
        "//proto:job_spec",
    ],
)

unit(
    name = "program",
    test_deps = [
        ":tasks/tasks",
        "//graph:plan",
        "//job:testing",
        "//ops/reference:backend",
    ],
    deps = [
        ":imported",
        ":state_layout",
        ":task",
        "//graph:differentiate",
        "//graph:passes",
        "//job:recipe",
        "//job:sharing",
        "//ops:core/microbatch",
        "//ops:defs/broadcast",
        "//ops:defs/loss",
        "//ops:optim/optimizer",
    ],
)

unit(
    name = "network",
    deps = [
        ":export_trace",
        ":lora",
        ":patterns",
        ":tensor",
        "//base:random",
        "//graph",
        "//ops:core/microbatch",
        "//ops:defs/elementwise",
        "//ops:defs/strided_copy",
    ],
)

unit(
    name = "patterns",
    deps = [
        ":state_tensor",
        "//base:status",
        "//base:text",
        "@deps//:protobuf",
    ],
)

unit(
    name = "safetensors",
    copts = ["-ftree-vectorize"],
    deps = [
        "//base:file_bytes",
        "//base:json_limits",
        "//base:status",
        "//base:text",
        "//ops:core/tensor",
        "@deps//:json",
    ],
)

unit(
    name = "state_tensor",
    deps = [
        ":layout",
        "//ops:kernel_math",
    ],
)

unit(
    name = "weights",
    test_deps = [
        ":tasks/tasks",
        ":testing",
        "//job:testing",
    ],
    deps = [
        ":program",
        ":tensor_stream",
    ],
)

unit(
    name = "functional",
    srcs = glob(["functional/*.cc"]),
    hdrs = ["functional/arrangement.h"],
    deps = [
        ":network",
        "//ops:defs/attention",
        "//ops:defs/batch_norm",
        "//ops:defs/conv",
        "//ops:defs/gate",
        "//ops:defs/indexing",
        "//ops:defs/integer",
        "//ops:defs/layer_norm",
        "//ops:defs/loss",
        "//ops:defs/pool",
        "//ops:defs/rotary",
        "//ops:defs/softmax",
    ],
)

unit(
    name = "imported",
    deps = [":tensor"],
)

unit(
    name = "layout",
    deps = ["//ops:core/loops"],
)

unit(
    name = "layers/module",
    deps = [":functional"],
)

unit(
    name = "tensor",
    deps = [":layout"],
)

unit(name = "export_trace")

unit_test(
    name = "recompute_test",
    deps = [
        ":tasks/tasks",
        ":testing",
        "//graph:plan",
        "//graph:recompute",
        "//job:testing",
        "//ops/cpu:backend",
    ],
)

unit(
    name = "captured/captured",
    srcs = [
        "captured/validate.cc",
        "captured/validate.h",
    ],
    copts = UNHURRIED,
    test_deps = [
        ":program",
        "//job:testing",
    ],
    deps = [
        ":captured/interpreter",
        ":imported",
        ":safetensors",
        ":task",
        "//job:message_bytes",
        "//job:metrics",
        "//job:schema",
    ],
)

unit(
    name = "captured/interpreter",
    srcs = ["captured/operators.cc"],
    hdrs = ["captured/operators.h"],
    copts = UNHURRIED,
    deps = [
        ":functional",
        "//ops:defs/random",
        "//proto:program",
    ],
)

unit(
    name = "tasks/tasks",
    copts = UNHURRIED,
    deps = [
        ":captured/captured",
        ":layers/layers",
        ":program",
        ":tasks/classification",
        ":tasks/regression",
        ":tasks/segmentation",
        ":tasks/text",
        "//model/onnx:import",
        "//model/zoo",
    ],
)

unit(
    name = "state_layout",
    deps = [
        ":patterns",
        "//ops:optim/optimizer",
        "//proto:job_spec",
    ],
)

unit(
    name = "task",
    deps = [":network"],
)

unit(
    name = "tasks/classification",
    deps = [
        ":functional",
        ":task",
        ":tasks/losses",
        ":tasks/supervised",
        "//job:schema",
        "//ops:defs/loss",
    ],
)

unit(
    name = "lora",
    deps = [
        ":state_tensor",
        ":tensor_stream",
        "//base:status",
        "//base:text",
        "//proto:job_spec",
    ],
)

unit(
    name = "tasks/text",
    copts = UNHURRIED,
    deps = [
        ":program",
        ":tasks/supervised",
        "//job:transformer",
        "//model/zoo:text/transformer",
        "//ops:defs/loss",
    ],
)

unit(
    name = "tasks/supervised",
    copts = UNHURRIED,
    deps = [
        ":functional",
        ":task",
        "//job:metrics",
        "//job:schema",
    ],
)

unit(
    name = "tasks/losses",
    copts = UNHURRIED,
    deps = [
        ":functional",
        "//proto:job_spec",
    ],
)

unit(
    name = "tasks/regression",
    copts = UNHURRIED,
    deps = [
        ":tasks/losses",
        ":tasks/supervised",
    ],
)

unit(
    name = "tasks/segmentation",
    copts = UNHURRIED,
    deps = [
        ":tasks/losses",
        ":tasks/supervised",
    ],
)

unit(
    name = "tensor_stream",
    deps = [
        ":safetensors",
        ":state_tensor",
        "//base:portable_math",
        "//ops:core/formats",
    ],
)

unit(
    name = "testing",
    testonly = True,
    deps = [":weights"],
)

folder_library(subpackages = [
    "onnx",
    "zoo",
])
