load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "package_objects", "unit")

package(default_visibility = later_folders())

unit(
    name = "zoo",
    srcs = glob(
        [
            "*.cc",
            "hub/*.cc",
        ],
        exclude = ["zoo.cc"],
    ) + ["parts.h"],
    hdrs = glob(["hub/*.h"]),
    copts = UNHURRIED,
    deps = [
        ":settings",
        "//base:portable_math",
        "//model:layers/module",
        "//model:safetensors",
    ],
)

unit(
    name = "text/transformer",
    srcs = [
        "text/bert.cc",
        "text/gpt2.cc",
        "text/llama.cc",
        "text/parts.cc",
        "text/parts.h",
    ],
    copts = UNHURRIED,
    deps = [
        "//base:portable_math",
        "//model:layers/module",
    ],
)

unit(
    name = "text/config",
    copts = UNHURRIED,
    deps = [
        ":settings",
        ":text/transformer",
        "//job:complete",
    ],
)

unit(
    name = "settings",
    deps = [
        "//base:json_limits",
        "//base:text",
        "//model:layers/module",
        "@deps//:json",
    ],
)

package_objects()
