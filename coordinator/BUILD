load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "artifact_store",
    deps = [
        "//base:file",
        "//base:sha256",
        "//base:text",
        "//rpc:chunks",
    ],
)

unit(
    name = "cluster",
    test_deps = ["//job:testing"],
    deps = [
        ":artifact_store",
        ":census",
        ":lifecycle",
        ":roster",
        "//base:log",
    ],
)

unit(
    name = "lifecycle",
    deps = [
        ":traits",
        "//history:job_store",
        "//job:retention",
    ],
)

unit(
    name = "policy",
    test_deps = ["//job:testing"],
    deps = [
        "//job:recipe",
        "//proto:cluster",
    ],
)

unit(
    name = "roster",
    deps = [
        ":policy",
        "//base:clock",
        "//job:retention",
        "//proto:coordinator",
    ],
)

unit(
    name = "run",
    deps = [
        ":services",
        "//base:signals",
        "//history:cluster_runs",
        "//rpc:host",
        "//web:site",
    ],
)

unit(
    name = "services",
    deps = [
        ":cluster",
        "//proto:coordinator_grpc",
        "//rpc:channel",
        "//train:setup",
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
    name = "census",
    deps = [
        "//job:state",
        "//proto:coordinator",
        "//telemetry:metrics",
    ],
)
