load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "catalog",
    deps = [":idx"],
)

unit(
    name = "dataset",
    deps = ["//base:status"],
)

unit(
    name = "download",
    deps = [
        ":catalog",
        ":gzip_reader",
        "//base:sha256",
        "@deps//:curl",
    ],
)

unit(
    name = "generated",
    copts = ["-O3"],
    deps = [
        ":dataset",
        "//base:random",
    ],
)

unit(
    name = "gzip_reader",
    deps = [
        "//base:file",
        "@deps//:zlib",
    ],
)

unit(
    name = "idx",
    copts = ["-O3"],
    deps = [
        ":dataset",
        ":gzip_reader",
        "//base:text",
        "//ops:tensor",
    ],
)

unit(
    name = "loader",
    deps = [
        ":dataset",
        ":transforms",
        "//base:random",
        "//ops:host_backend",
        "//ops:packet",
    ],
)

unit(
    name = "source",
    deps = [
        ":catalog",
        ":generated",
        "//proto:job_spec",
    ],
)

unit(
    name = "transforms",
    copts = ["-O3"],
    test_deps = ["//job:testing"],
    deps = [
        ":dataset",
        "//base:math",
        "//base:text",
        "//proto:job_spec",
    ],
)
