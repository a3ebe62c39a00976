load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")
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
    deps = ["//base:version", ],
)

unit(
    name = "courier",
    deps = ["//base:signals", "//job:retention", ":frames", ":outbox", ":uploads", ],
)

unit(
    name = "device",
    deps = ["//job:recipe", "//ops/cpu:backend", "//ops/cuda:loader", "//proto:cluster", ],
)

unit(
    name = "frames",
    deps = ["//base:process", "//base:text", "@deps//:protobuf", ],
)

unit(
    name = "meeting_place",
    deps = ["//proto:worker", "//sync:exchange", ],
)

unit(
    name = "outbox",
    deps = ["//proto:cluster", ],
)

unit(
    name = "probe",
    deps = ["//sync:ucc", ":frames", ],
)

unit(
    name = "reporter",
    deps = ["//train:observer", ":frames", ":outbox", ],
)

unit(
    name = "run",
    deps = ["//job:labels", "//rpc:node_link", ":gpus", ":job_metrics", ":service", ":task_run", ],
)

unit(
    name = "service",
    deps = ["//base:signals", "//rpc:coordinator_client", ":meeting_place", ":probe", ],
)

unit(
    name = "task_feed",
    deps = ["//proto:cluster", ":frames", ],
)

unit(
    name = "task_run",
    deps = [":courier", ":output_log", ],
)

unit(
    name = "trainer",
    deps = ["//base:signals", "//data:download", "//job:retention", "//sync:allreduce", "//sync:parameter_client", "//sync:ucc", "//train:post_mortem", ":build_id", ":device", ":reporter", ":task_feed", ":uploads", ],
)

unit(
    name = "job_metrics",
    deps = ["//proto:cluster", "//telemetry:machine", ],
)

unit(
    name = "output_log",
    deps = ["//base:text", ],
)

unit(
    name = "gpus",
    deps = ["//base:log", "//base:signals", "//ops/cuda:loader", "//ops:conformance", "//proto:worker", ":frames", ],
)

unit(
    name = "uploads",
    deps = ["//data:parcel", "//rpc:coordinator_client", ],
)
