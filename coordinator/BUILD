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
        ":job_store",
        ":lifecycle",
        ":roster",
        "//base:log",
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
        "//job:complete",
        "//proto:cluster",
    ],
)

unit(
    name = "lifecycle",
    deps = [
        ":traits",
        "//base:clock",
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
        "//rpc:host",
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
