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
    deps = ["//base:version"],
)

unit(
    name = "courier",
    deps = [
        ":frames",
        ":outbox",
        "//base:signals",
        "//job:retention",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "device",
    deps = [
        "//job:recipe",
        "//ops/cpu:backend",
        "//ops/cuda:loader",
    ],
)

unit(
    name = "frames",
    deps = [
        "//base:file",
        "@deps//:protobuf",
    ],
)

unit(
    name = "meeting_place",
    deps = [
        "//base:clock",
        "//proto:worker",
        "//sync:exchange",
    ],
)

unit(
    name = "outbox",
    deps = ["//proto:cluster"],
)

unit(
    name = "probe",
    deps = [
        ":frames",
        "//sync:ucc",
    ],
)

unit(
    name = "reporter",
    deps = [
        ":frames",
        ":outbox",
        "//base:clock",
        "//train:observer",
    ],
)

unit(
    name = "run",
    deps = [
        ":service",
        ":task_run",
        "//rpc:node_link",
    ],
)

unit(
    name = "service",
    deps = [
        ":meeting_place",
        ":probe",
        "//base:signals",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "task_feed",
    deps = [
        ":frames",
        "//base:clock",
        "//proto:cluster",
    ],
)

unit(
    name = "task_run",
    deps = [
        ":courier",
        "//base:log",
        "//base:process",
    ],
)

unit(
    name = "trainer",
    deps = [
        ":build_id",
        ":device",
        ":reporter",
        ":task_feed",
        "//data:download",
        "//job:retention",
        "//sync:allreduce",
        "//sync:parameter_client",
        "//sync:ucc",
        "//train:loop",
    ],
)
