load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "artifact_store",
    deps = ["//base:file", "//base:sha256", "//base:text", "//rpc:chunks", ],
)

unit(
    name = "cluster",
    srcs = ["cluster_nodes.cc"],
    test_deps = ["//job:testing", ":admission", ],
    deps = [":census", ":janitor", ":lifecycle", ":roster", ],
)

unit(
    name = "lifecycle",
    deps = ["//history:job_store", "//job:retention", ":policy", ":traits", ],
)

unit(
    name = "policy",
    test_deps = ["//job:testing", ],
    deps = [":demand", ":placement", ],
)

unit(
    name = "roster",
    deps = ["//base:clock", "//job:retention", "//job:state", "//proto:coordinator", ":policy", ],
)

unit(
    name = "run",
    deps = ["//base:signals", "//history:cluster_runs", "//rpc:host", "//web:site", ":services", ],
)

unit(
    name = "services",
    deps = ["//job:yaml_writer", ":admission", ":node_service", ],
)

unit(
    name = "traits",
    deps = ["//job:recipe", "//proto:cluster", ],
)

unit(
    name = "census",
    deps = ["//job:state", "//proto:coordinator", "//telemetry:metrics", ],
)

unit(
    name = "admission",
    deps = ["//job:job_file", "//proto:coordinator", "//rpc:access", "//train:needs", "//train:setup", ],
)

unit(
    name = "demand",
    deps = ["//job:labels", "//job:recipe", "//proto:cluster", ],
)

unit(
    name = "handler",
    deps = ["//rpc:channel", ],
)

unit(
    name = "janitor",
    deps = ["//base:log", "//history:job_store", ":artifact_store", ],
)

unit(
    name = "node_service",
    deps = ["//proto:coordinator_grpc", ":cluster", ":handler", ],
)

unit(
    name = "placement",
    deps = ["//proto:cluster", ],
)
