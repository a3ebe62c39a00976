load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "run",
    deps = [
        ":service",
        "//base:signals",
        "//rpc:host",
        "//rpc:node_link",
    ],
)

unit(
    name = "service",
    test_deps = [
        "//rpc:host",
        "//sync:parameter_client",
        "//train:testing",
    ],
    deps = [
        ":session",
        "//base:log",
        "//proto:cluster",
        "//proto:parameter_server_grpc",
        "//rpc:channel",
    ],
)

unit(
    name = "session",
    deps = [
        ":slice",
        "//base:clock",
        "//job:recipe",
        "//proto:cluster",
        "//proto:parameter_server",
        "//rpc:chunks",
        "//telemetry:metrics",
    ],
)

unit(
    name = "slice",
    deps = [
        "//base:text",
        "//ops:optimizer",
        "//ops/cpu:backend",
    ],
)
