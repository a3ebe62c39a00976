load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "metrics",
    deps = [
        "//base:clock",
        "//base:status",
        "//base:version",
        "@deps//:prometheus",
    ],
)
