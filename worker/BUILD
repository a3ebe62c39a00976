load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "folder_library", "unit")
load("//tools:source_hash.bzl", "source_hash")

package(default_visibility = later_folders())

source_hash(
    name = "source_hash",
    out = "source_hash.inc",
    of = [
        "//ops/cpu:backend",
        "//ops/cuda:sources",
        "//ops/cuda/kernels:sources",
        "//sync:bucket_sum",
        "//train:loop",
    ],
)

unit(
    name = "build_id",
    srcs = ["source_hash.inc"],
    deps = ["//base:version"],
)

unit(
    name = "uploader",
    deps = [
        ":frames",
        ":outbox",
        ":uploads",
        "//base:signals",
        "//job:checkpoint_parts",
        "//job:retention",
        "//rpc:checkpoint_download",
    ],
)

unit(
    name = "device",
    deps = [
        "//job:recipe",
        "//ops/cpu:backend",
        "//ops/cuda:loader",
        "//proto:cluster",
    ],
)

unit(
    name = "frames",
    deps = [
        "//base:process",
        "//base:text",
        "@deps//:protobuf",
    ],
)

unit(
    name = "rendezvous_host",
    deps = [
        "//proto:worker",
        "//sync:exchange",
    ],
)

unit(
    name = "outbox",
    test_deps = ["//job:message_bytes"],
    deps = ["//proto:cluster"],
)

unit(
    name = "probe",
    deps = [
        ":frames",
        "//sync:network",
    ],
)

unit(
    name = "reporter",
    deps = [
        ":frames",
        ":outbox",
        "//train:observer",
    ],
)

unit(
    name = "run",
    deps = [
        ":gpus",
        ":job_metrics",
        ":service",
        ":task_run",
        "//base:s3_url",
        "//job:labels",
        "//rpc:node_link",
    ],
)

unit(
    name = "service",
    deps = [
        ":probe",
        ":rendezvous_host",
        "//base:signals",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "task_feed",
    deps = [
        ":frames",
        "//proto:cluster",
    ],
)

unit(
    name = "task_run",
    deps = [
        ":output_log",
        ":uploader",
    ],
)

unit(
    name = "trainer",
    deps = [
        ":build_id",
        ":device",
        ":feed_client",
        ":reporter",
        ":task_feed",
        ":uploads",
        "//base:signals",
        "//data:fetch/download",
        "//job:retention",
        "//model/onnx:import",
        "//sync:allreduce",
        "//sync:network",
        "//sync:parameter_client",
        "//train:describe_data",
        "//train:diagnose/post_mortem",
        "//train:execute/needs",
    ],
)

unit(
    name = "job_metrics",
    deps = [
        "//proto:cluster",
        "//telemetry:machine",
    ],
)

unit(
    name = "output_log",
    deps = ["//base:text"],
)

unit(
    name = "gpus",
    deps = [
        ":frames",
        "//base:log",
        "//base:signals",
        "//ops:conformance/conformance",
        "//ops/cuda:loader",
        "//proto:worker",
    ],
)

unit(
    name = "uploads",
    deps = [
        "//data:formats/upload_archive",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "feed_client",
    deps = [
        "//data:pipeline/feed",
        "//proto:feed_grpc",
        "//rpc:channel",
    ],
)

folder_library()
