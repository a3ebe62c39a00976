load(":precompiled.bzl", "precompiled_header")

package(default_visibility = ["//visibility:public"])

precompiled_header(
    name = "precompiled",
    srcs = ["common_headers.h"],
)

precompiled_header(
    name = "precompiled_for_tests",
    srcs = [
        "common_headers.h",
        "test_headers.h",
    ],
    variants = [
        "unhurried",
        "unhurried-protobuf",
    ],
)
