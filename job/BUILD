load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "changes",
    test_deps = [":testing"],
    deps = [
        ":fields",
        ":recipe",
    ],
)

unit(
    name = "complete",
    deps = [
        ":labels",
        ":metrics",
        ":recipe",
        ":shard_size",
        ":sharing",
        ":task_keys",
        ":yaml_reader",
        "//base:sha256",
    ],
)

unit(
    name = "fields",
    deps = [
        "//base:status",
        "//base:text",
        "//proto:rule",
    ],
)

unit(
    name = "job_file",
    test_deps = [":yaml_writer"],
    deps = [
        ":complete",
        "//base:unicode",
    ],
)

unit(
    name = "message_json",
    deps = ["@deps//:protobuf"],
)

unit(
    name = "recipe",
    deps = [
        "//base:status",
        "//base:text",
        "//ops:kernel_math",
        "//proto:job_spec",
    ],
)

unit(
    name = "reference",
    deps = [
        ":fields",
        "//proto:job_spec",
    ],
)

unit(
    name = "retention",
    test_deps = [":testing"],
    deps = ["//proto:job"],
)

unit(
    name = "schedule",
    deps = [
        "//base:portable_math",
        "//proto:job_spec",
    ],
)

unit(
    name = "state",
    deps = ["//proto:cluster"],
)

unit(
    name = "testing",
    testonly = True,
    deps = [
        ":job_file",
        "//base:testing",
    ],
)

unit(
    name = "batch_schedule",
    test_deps = [":testing"],
    deps = [
        "//base:math",
        "//base:status",
        "//base:text",
        "//proto:job_spec",
    ],
)

unit(
    name = "yaml_reader",
    deps = [
        ":fields",
        "//base:file",
        "//base:s3_url",
        "//proto:job_spec",
        "@deps//:yaml",
    ],
)

unit(
    name = "yaml_writer",
    deps = [
        ":fields",
        "//proto:job_spec",
        "@deps//:yaml",
    ],
)

unit(
    name = "events",
    deps = [
        ":metrics",
        "//base:text",
        "//proto:job",
    ],
)

unit(
    name = "sweep",
    deps = [
        ":complete",
        "//base:portable_math",
        "//base:random",
        "//base:unicode",
        "//proto:job",
        "//proto:sweep",
    ],
)

unit(
    name = "labels",
    deps = [
        "//base:status",
        "//base:text",
    ],
)

unit(
    name = "metrics",
    deps = [
        ":recipe",
        ":task",
        "//base:status",
        "//base:text",
        "//proto:job",
    ],
)

unit(
    name = "schema",
    deps = [
        "//base:text",
        "//ops:core/microbatch",
        "//proto:program",
    ],
)

unit(
    name = "message_bytes",
    deps = ["@deps//:protobuf"],
)

unit(
    name = "task",
    deps = ["//proto:job_spec"],
)

unit(
    name = "transformer",
    deps = ["//proto:job_spec"],
)

unit(
    name = "task_keys",
    copts = UNHURRIED,
    deps = [
        ":recipe",
        ":task",
        "//base:sha256",
    ],
)

unit(
    name = "averaging",
    deps = [
        "//ops:optim/optimizer",
        "//proto:job_spec",
    ],
)

unit(
    name = "sharing",
    deps = [":recipe"],
)

unit(
    name = "checkpoint_parts",
    deps = ["//proto:job"],
)

unit(
    name = "shard_size",
    test_deps = [":testing"],
    deps = [
        ":recipe",
        "//base:math",
    ],
)

folder_library()
