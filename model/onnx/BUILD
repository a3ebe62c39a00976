load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "package_objects", "unit")

package(default_visibility = later_folders())

unit(
    name = "interpreter",
    srcs = [
        "arithmetic_operators.cc",
        "layer_operators.cc",
        "shape_operators.cc",
        "symbolic_value.cc",
    ],
    hdrs = [
        "program.h",
        "symbolic_value.h",
    ],
    copts = UNHURRIED,
    deps = ["//model:functional"],
)

unit(
    name = "messages",
    srcs = [
        "choose_state.cc",
        "program.cc",
        "sort_nodes.cc",
        "tensors.cc",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":interpreter",
        "//base:file",
        "@deps//:onnx",
        "@deps//:protobuf",
    ],
)

unit(
    name = "import",
    copts = UNHURRIED,
    deps = [
        ":messages",
        "//job:message_bytes",
        "//model:imported",
        "//model:safetensors",
    ],
)

unit(
    name = "export",
    copts = UNHURRIED,
    deps = [
        ":messages",
        "//base:version",
        "//job:schema",
        "//model:weights",
    ],
)

package_objects()
