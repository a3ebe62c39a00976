load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "arena",
    deps = ["//ops:backend"],
)

unit(
    name = "differentiate",
    deps = [":graph"],
)

unit(
    name = "graph",
    deps = ["//ops:op"],
)

unit(
    name = "layers",
    deps = [
        ":module",
        "//proto:job_spec",
    ],
)

unit(
    name = "model",
    test_deps = [
        ":plan",
        "//job:testing",
        "//ops/reference:backend",
    ],
    deps = [
        ":differentiate",
        ":imported",
        ":layers",
        ":passes",
        "//job:recipe",
        "//model/zoo",
        "//ops:optimizer",
        "//ops:packet",
    ],
)

unit(
    name = "network",
    deps = [
        ":graph",
        ":patterns",
        ":tensor",
        ":transcript",
        "//base:random",
    ],
)

unit(
    name = "passes",
    test_deps = [
        ":plan",
        ":weights",
        "//job:testing",
        "//ops/cpu:backend",
    ],
    deps = [":graph"],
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
    name = "plan",
    deps = [
        ":arena",
        ":graph",
    ],
)

unit(
    name = "safetensors",
    deps = [
        "//base:status",
        "//base:text",
        "//ops:tensor",
        "@deps//:json",
    ],
)

unit(
    name = "state_tensor",
    deps = [":layout"],
)

unit(
    name = "weights",
    test_deps = ["//job:testing"],
    deps = [
        ":model",
        ":safetensors",
        "//base:portable_math",
    ],
)

unit(
    name = "functional",
    srcs = glob(["functional/*"]),
    deps = [":network"],
)

unit(
    name = "imported",
    deps = [":tensor"],
)

unit(
    name = "layout",
    deps = ["//ops:loops"],
)

unit(
    name = "module",
    deps = [":functional"],
)

unit(
    name = "tensor",
    deps = [":layout"],
)

unit(name = "transcript")
