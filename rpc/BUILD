load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "address",
    deps = [
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "channel",
    deps = [
        "//base:file",
        "//base:sha256",
        "//base:text",
        "@deps//:grpc",
    ],
)

unit(
    name = "chunks",
    deps = ["//base:status"],
)

unit(
    name = "coordinator_client",
    deps = [
        ":address",
        ":channel",
        ":chunks",
        "//proto:coordinator_grpc",
    ],
)

unit(
    name = "host",
    deps = [
        ":address",
        ":channel",
        "//base:process",
        "//proto:health_grpc",
        "//telemetry:http",
        "//telemetry:machine",
        "@deps//:grpc_reflection",
    ],
)

unit(
    name = "node_link",
    deps = [
        ":coordinator_client",
        ":host",
        "//base:log",
        "//base:signals",
    ],
)
