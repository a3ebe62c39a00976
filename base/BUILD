load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "clock",
)

unit(
    name = "file",
    deps = [
        ":clock",
        ":status",
    ],
)

unit(
    name = "log",
)

unit(
    name = "math",
)

unit(
    name = "portable_math",
    deps = [":random"],
)

unit(
    name = "process",
    deps = [
        ":cgroup",
        ":file",
    ],
)

unit(
    name = "random",
    hdrs = ["philox.h"],
    deps = [":math"],
)

unit(
    name = "sha256",
    deps = [
        ":file",
        "@deps//:crypto",
    ],
)

unit(
    name = "signals",
    deps = [":file"],
)

unit(
    name = "status",
)

unit(
    name = "testing",
    testonly = True,
    deps = [
        ":file",
        ":random",
        "@deps//:gtest",
    ],
)

unit(
    name = "text",
    deps = ["@deps//:icu"],
)

unit(
    name = "version",
)

unit(
    name = "tracer",
    deps = [
        ":clock",
        ":random",
    ],
)

unit(
    name = "cgroup",
    deps = [":file"],
)

unit(
    name = "unicode",
    deps = ["@deps//:icu"],
)

unit(
    name = "file_bytes",
    deps = [
        ":file",
        ":math",
        ":sha256",
    ],
)

unit(
    name = "file_parts",
    deps = [":file"],
)

unit(
    name = "s3_url",
    deps = [":status"],
)

exports_files([
    "math.h",
    "philox.h",
])

unit(
    name = "json_limits",
    deps = [
        ":status",
        ":text",
    ],
)

folder_library()
