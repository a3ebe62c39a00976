load(":precompiled.bzl", "precompiled_header")

precompiled_header(
    name = "precompiled",
    src = "common_headers.h",
    visibility = ["//visibility:public"],
)
