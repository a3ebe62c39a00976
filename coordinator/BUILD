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
        ":job_store",
        ":lifecycle",
        ":roster",
        "//base:log",
        "//base:version",
        "//job:state",
        "//telemetry:metrics",
    ],
)

unit(
    name = "database",
    deps = [
        "//base:file",
        "@deps//:sqlite",
    ],
)

unit(
    name = "job_store",
    deps = [
        ":database",
        "//proto:cluster",
    ],
)

unit(
    name = "lifecycle",
    deps = [
        "//base:clock",
        "//base:status",
        "//base:text",
        "//proto:cluster",
    ],
)

unit(
    name = "policy",
    test_deps = ["//job:testing"],
    deps = [
        "//base:text",
        "//job:recipe",
    ],
)

unit(
    name = "roster",
    deps = [
        ":policy",
        "//base:clock",
        "//proto:coordinator",
    ],
)

unit(
    name = "run",
    deps = [
        ":services",
        "//base:signals",
        "//rpc:host",
    ],
)

unit(
    name = "services",
    deps = [
        ":artifact_store",
        ":cluster",
        "//job:complete",
        "//proto:coordinator_grpc",
        "//rpc:channel",
        "//train:setup",
    ],
)
