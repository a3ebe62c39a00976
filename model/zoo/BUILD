load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "zoo",
    srcs = glob(
        [
            "*.cc",
            "parts.h",
        ],
        exclude = ["zoo.cc"],
    ),
    copts = UNHURRIED,
    deps = [
        "//base:portable_math",
        "//model:module",
    ],
)
