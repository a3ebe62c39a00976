load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "stream_handler",
    deps = [
        ":session",
        "//rpc:chunks",
        "//sync:compression",
        "//telemetry:trace_part",
    ],
)

unit(
    name = "run",
    deps = [
        ":service",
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
        ":stream_handler",
        "//proto:parameter_server_grpc",
        "//rpc:channel",
    ],
)

unit(
    name = "session",
    deps = [
        ":slice",
        "//job:recipe",
        "//ops/cpu:backend",
        "//proto:cluster",
        "//sync:exchange",
        "//telemetry:metrics",
    ],
)

unit(
    name = "slice",
    deps = [
        "//job:averaging",
        "//ops:optim/norm",
        "//ops:optim/optimizer",
        "//proto:parameter_server",
    ],
)

folder_library()
