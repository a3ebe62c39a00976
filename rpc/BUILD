load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "address",
    deps = ["//base:text", ":access", ],
)

unit(
    name = "channel",
    deps = ["//base:text", ":access", "@deps//:grpc", ],
)

unit(
    name = "chunks",
    deps = ["//base:status", ],
)

unit(
    name = "coordinator_client",
    deps = ["//proto:coordinator_grpc", ":address", ":channel", ":chunks", ],
)

unit(
    name = "host",
    deps = ["//base:process", "//proto:health_grpc", "//telemetry:http", "//telemetry:machine", ":address", ":certificates", ":channel", "@deps//:grpc_reflection", ],
)

unit(
    name = "node_link",
    deps = ["//base:signals", ":coordinator_client", ":host", ],
)

unit(
    name = "access",
    deps = ["//base:file", "//base:log", "//base:sha256", "//proto:credentials", ],
)

unit(
    name = "certificates",
    deps = ["//base:text", ":access", ],
)
