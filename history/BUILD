load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "cluster_runs",
    deps = ["//rpc:coordinator_client", ":runs", ],
)

unit(
    name = "curve",
    deps = ["//proto:job", ],
)

unit(
    name = "curve_tables",
    deps = ["//base:math", "//proto:coordinator", ":curve", ":database", ],
)

unit(
    name = "database",
    deps = ["//base:file", "@deps//:sqlite", ],
)

unit(
    name = "job_store",
    deps = ["//job:complete", "//job:state", ":curve_tables", ],
)

unit(
    name = "local_runs",
    deps = [":job_store", ":runs", ],
)

unit(
    name = "query",
    deps = ["//base:clock", "//job:changes", "//job:state", ],
)

unit(
    name = "runs",
    deps = ["//base:status", "//base:text", "//proto:coordinator", ],
)
