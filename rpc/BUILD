load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "folder_library", "unit")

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
        ":direct_transfers",
        ":long_call",
        ":shared_folder",
        "//base:s3_url",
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

unit(
    name = "s3/xml",
    copts = UNHURRIED,
    deps = [
        "//base:status",
        "@deps//:xml",
    ],
)

unit(
    name = "s3/transport",
    copts = UNHURRIED,
    deps = [
        ":ca_bundle",
        ":s3/xml",
        "//base:clock",
        "//base:file",
        "//base:text",
        "@deps//:curl",
    ],
)

unit(
    name = "s3/config",
    copts = UNHURRIED,
    deps = [
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "s3/signature",
    copts = UNHURRIED,
    deps = [
        ":s3/config",
        ":s3/transport",
        "//base:sha256",
        "@deps//:crypto",
    ],
)

unit(
    name = "s3/credentials",
    copts = UNHURRIED,
    deps = [
        ":s3/signature",
        "@deps//:json",
    ],
)

unit(
    name = "s3/parts",
    copts = UNHURRIED,
    deps = [
        ":s3/transport",
        "//base:math",
        "//base:sha256",
    ],
)

unit(
    name = "s3/client",
    copts = UNHURRIED,
    deps = [
        ":s3/credentials",
        ":s3/parts",
        "//base:s3_url",
    ],
)

unit(
    name = "long_call",
    deps = [
        ":channel",
        "//base:clock",
    ],
)

unit(
    name = "shared_folder",
    copts = UNHURRIED,
    deps = [
        "//base:file",
        "//base:sha256",
    ],
)

unit(
    name = "direct_transfers",
    copts = UNHURRIED,
    deps = [
        ":long_call",
        ":s3/parts",
        "//base:log",
        "//proto:transfer_grpc",
    ],
)

folder_library()
