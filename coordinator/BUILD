load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "artifact_store",
    deps = [
        "//base:file",
        "//base:sha256",
        "//base:text",
    ],
)

unit(
    name = "cluster",
    srcs = ["cluster_nodes.cc"],
    test_deps = [
        ":admission",
        ":sweeps",
        ":webhooks",
        "//job:testing",
    ],
    deps = [
        ":cluster_metrics",
        ":garbage_collector",
        ":roster",
        ":timeouts",
        "//history:annotations",
        "//job:message_bytes",
    ],
)

unit(
    name = "timeouts",
    deps = [":lifecycle"],
)

unit(
    name = "lifecycle",
    deps = [
        ":pending_checkpoints",
        ":policy",
        ":traits",
        "//history:job_store",
        "//job:retention",
        "//job:sharing",
    ],
)

unit(
    name = "policy",
    test_deps = ["//job:testing"],
    deps = [
        ":demand",
        ":placement",
    ],
)

unit(
    name = "roster",
    deps = [
        ":policy",
        "//base:clock",
        "//job:retention",
        "//job:state",
        "//proto:coordinator",
    ],
)

unit(
    name = "run",
    deps = [
        ":admin_service",
        ":artifact_service",
        ":feed_service",
        ":job_service",
        ":node_service",
        ":transfer_service",
        "//base:signals",
        "//history:cluster_runs",
        "//rpc:host",
        "//web:site",
    ],
)

unit(
    name = "admin_service",
    deps = [
        ":cluster",
        ":handler",
        "//base:sha256",
        "//proto:coordinator_grpc",
    ],
)

unit(
    name = "artifact_service",
    deps = [
        ":artifact_store",
        ":guards",
        ":handler",
        "//proto:coordinator_grpc",
    ],
)

unit(
    name = "job_service",
    deps = [
        ":admission",
        ":guards",
        ":handler",
        ":sweeps",
        ":webhooks",
        "//job:yaml_writer",
        "//proto:coordinator_grpc",
    ],
)

unit(
    name = "guards",
    deps = [
        ":readers",
        ":streams",
        ":throttle",
    ],
)

unit(
    name = "traits",
    deps = [
        "//job:recipe",
        "//proto:cluster",
    ],
)

unit(
    name = "cluster_metrics",
    deps = [
        "//job:state",
        "//proto:coordinator",
        "//telemetry:metrics",
    ],
)

unit(
    name = "admission",
    deps = [
        ":artifact_store",
        "//history:annotations",
        "//job:changes",
        "//job:job_file",
        "//job:sweep",
        "//job:yaml_writer",
        "//model/onnx:import",
        "//proto:coordinator",
        "//rpc:access",
        "//train:execute/needs",
        "//train:setup",
    ],
)

unit(
    name = "demand",
    deps = [
        "//job:labels",
        "//job:recipe",
        "//proto:cluster",
    ],
)

unit(
    name = "handler",
    deps = [
        ":streams",
        "//rpc:channel",
    ],
)

unit(
    name = "garbage_collector",
    deps = [
        ":artifact_store",
        "//base:log",
        "//history:job_store",
        "//history:sweep_store",
    ],
)

unit(
    name = "node_service",
    deps = [
        ":cluster",
        ":handler",
        "//proto:coordinator_grpc",
    ],
)

unit(
    name = "placement",
    deps = ["//proto:cluster"],
)

unit(
    name = "streams",
    deps = [
        "//base:clock",
        "//base:log",
        "//base:status",
        "//base:text",
    ],
)

unit(
    name = "throttle",
    deps = [
        "//base:clock",
        "//base:status",
        "//base:text",
    ],
)

unit(
    name = "readers",
    deps = [
        "//history:job_store",
        "//rpc:access",
    ],
)

unit(
    name = "feed_relay",
    deps = [
        "//base:clock",
        "//base:status",
        "//proto:feed",
    ],
)

unit(
    name = "feed_service",
    deps = [
        ":admission",
        ":cluster",
        ":feed_relay",
        ":handler",
        "//proto:feed_grpc",
    ],
)

unit(
    name = "sweeps",
    deps = [
        ":cluster",
        "//history:sweep_driver",
    ],
)

unit(
    name = "webhooks",
    copts = UNHURRIED,
    deps = [
        "//base:clock",
        "//base:log",
        "//base:version",
        "//history:annotations",
        "//job:metrics",
        "//rpc:ca_bundle",
        "@deps//:curl",
        "@deps//:json",
    ],
)

unit(
    name = "pending_checkpoints",
    deps = [
        "//job:checkpoint_parts",
        "//proto:cluster",
    ],
)

unit(
    name = "artifact_prefix",
    copts = UNHURRIED,
    deps = [
        "//rpc:s3/client",
        "@deps//:json",
    ],
)

unit(
    name = "s3_artifact_store",
    copts = UNHURRIED,
    deps = [
        ":artifact_prefix",
        ":artifact_store",
        "//base:log",
        "//base:signals",
    ],
)

unit(
    name = "transfer_service",
    copts = UNHURRIED,
    deps = [
        ":handler",
        ":s3_artifact_store",
        "//proto:transfer_grpc",
    ],
)

folder_library()
