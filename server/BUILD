load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "conversation",
    deps = ["//rpc:chunks", "//sync:compression", "//telemetry:trace_part", ":session", ],
)

unit(
    name = "run",
    deps = ["//rpc:node_link", ":service", ],
)

unit(
    name = "service",
    test_deps = ["//rpc:host", "//sync:parameter_client", "//train:testing", ],
    deps = ["//proto:parameter_server_grpc", "//rpc:channel", ":conversation", ],
)

unit(
    name = "session",
    deps = ["//job:recipe", "//ops/cpu:backend", "//proto:cluster", "//sync:exchange", "//telemetry:metrics", ":slice", ],
)

unit(
    name = "slice",
    deps = ["//ops:norm", "//ops:optimizer", "//proto:parameter_server", ],
)
