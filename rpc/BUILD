load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "address",
    deps = [
        ":access",
        "//base:text",
    ],
)

unit(
    name = "channel",
    deps = [
        ":access",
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
        "//proto:coordinator_grpc",
    ],
)

unit(
    name = "host",
    deps = [
        ":address",
        ":certificates",
        ":channel",
        ":local_token",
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
        ":usage_meter",
        "//base:signals",
    ],
)

unit(
    name = "access",
    deps = [
        "//base:file",
        "//base:log",
        "//base:sha256",
        "//proto:credentials",
    ],
)

unit(
    name = "certificates",
    deps = [
        ":access",
        "//base:text",
    ],
)

unit(
    name = "local_token",
    deps = [
        ":access",
        ":address",
        "//base:process",
        "//base:sha256",
    ],
)

unit(
    name = "ca_bundle",
    deps = ["//base:file"],
)

unit(
    name = "usage_meter",
    deps = [
        "//base:clock",
        "//proto:coordinator",
        "//telemetry:machine",
    ],
)

unit(
    name = "checkpoint_download",
    deps = [
        ":coordinator_client",
        "//base:file_parts",
    ],
)
