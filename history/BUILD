load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "cluster_runs",
    deps = [
        ":runs",
        "//rpc:checkpoint_download",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "curve",
    deps = ["//proto:job"],
)

unit(
    name = "curve_tables",
    deps = [
        ":curve",
        ":database",
        "//base:math",
        "//proto:coordinator",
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
        ":curve_tables",
        ":named_metrics",
        "//job:checkpoint_parts",
        "//job:complete",
        "//job:state",
    ],
)

unit(
    name = "local_runs",
    deps = [
        ":annotations",
        ":background_command",
        ":job_store",
        ":runs",
        ":sweep_driver",
    ],
)

unit(
    name = "query",
    deps = [
        ":annotations",
        "//base:clock",
        "//job:changes",
        "//job:metrics",
        "//job:state",
    ],
)

unit(
    name = "runs",
    deps = [
        ":curve",
        "//base:status",
        "//base:text",
        "//job:metrics",
        "//proto:coordinator",
    ],
)

unit(
    name = "named_metrics",
    deps = [
        ":database",
        "//proto:cluster",
    ],
)

unit(
    name = "annotations",
    deps = [
        "//base:status",
        "//base:text",
        "//job:state",
        "//proto:coordinator",
    ],
)

unit(
    name = "sweep_store",
    deps = [":job_store"],
)

unit(
    name = "sweep_driver",
    deps = [
        ":sweep_store",
        "//base:clock",
        "//job:retention",
        "//job:sweep",
    ],
)

unit(
    name = "background_command",
    deps = [
        "//base:clock",
        "//base:file",
        "//base:text",
    ],
)

folder_library()
