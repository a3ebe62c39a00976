load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "metrics",
    deps = [
        "//base:clock",
        "//base:version",
        "@deps//:prometheus",
    ],
)

unit(
    name = "http",
    copts = UNHURRIED,
    deps = [
        "//base:file",
        "@deps//:httplib",
        "@deps//:ssl",
    ],
)

unit(
    name = "machine",
    linkopts = ["-ldl"],
    deps = [
        ":metrics",
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "analysis",
    deps = [":trace_part"],
)

unit(
    name = "chrome_trace",
    deps = [
        ":trace_part",
        "//base:text",
    ],
)

unit(
    name = "diagnosis",
    deps = ["//proto:job"],
)

unit(
    name = "tensorboard",
    deps = [
        "//base:file",
        "//proto:event",
        "//proto:job",
    ],
)

unit(
    name = "trace_part",
    deps = [
        "//base:tracer",
        "//proto:profile",
    ],
)

folder_library()
