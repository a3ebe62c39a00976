load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "catalog",
    deps = [
        ":dataset",
        "//base:file",
    ],
)

unit(
    name = "cifar",
    deps = [
        ":splits",
        "//base:text",
    ],
)

unit(
    name = "colour",
    copts = ["-O3"],
    deps = [":dataset"],
)

unit(
    name = "csv",
    deps = [":listing"],
)

unit(
    name = "dataset",
    deps = [
        "//base:math",
        "//base:status",
    ],
)

unit(
    name = "download",
    deps = [
        ":catalog",
        ":gzip_reader",
        ":http",
        ":tar",
        "//base:sha256",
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
    name = "http",
    deps = [
        "//base:file",
        "@deps//:curl",
    ],
)

unit(
    name = "hub",
    deps = [
        ":http",
        ":transforms",
        "//base:sha256",
        "@deps//:json",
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
    name = "listing",
    deps = [
        ":picture",
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "loader",
    test_deps = ["//job:testing"],
    deps = [
        ":packer",
        "//ops:host_backend",
    ],
)

unit(
    name = "numpy",
    deps = [
        ":splits",
        "//base:random",
        "//base:text",
        "//ops:tensor",
        "//proto:job_spec",
    ],
)

unit(
    name = "packer",
    copts = ["-O3"],
    deps = [
        ":source",
        ":transforms",
        "//job:recipe",
        "//ops:packet",
    ],
)

unit(
    name = "picture_set",
    deps = [
        ":listing",
        ":resample",
    ],
)

unit(
    name = "picture_source",
    deps = [
        ":csv",
        ":picture_set",
        ":splits",
        ":tar",
        "//base:random",
        "//proto:job_spec",
    ],
)

unit(
    name = "resample",
    copts = ["-O3"],
    deps = [":picture"],
)

unit(
    name = "source",
    deps = [
        ":catalog",
        ":cifar",
        ":generated",
        ":idx",
        ":numpy",
        ":picture_source",
    ],
)

unit(
    name = "splits",
    deps = [
        ":dataset",
        "//base:file",
    ],
)

unit(
    name = "steps",
    copts = ["-O3"],
    deps = [
        ":colour",
        ":resample",
        "//base:portable_math",
        "//proto:job_spec",
    ],
)

unit(
    name = "tar",
    deps = [":listing"],
)

unit(
    name = "transforms",
    copts = ["-O3"],
    test_deps = ["//job:testing"],
    deps = [
        ":steps",
        "//ops:kernel_math",
    ],
)

unit(
    name = "picture",
    srcs = [
        "codecs.h",
        "jpeg.cc",
        "png.cc",
        "webp.cc",
    ],
    deps = [
        ":dataset",
        "//base:text",
        "@deps//:jpeg",
        "@deps//:png",
        "@deps//:webp",
    ],
)

unit(
    name = "contact_sheet",
    deps = [
        ":dataset",
        "@deps//:png",
    ],
)

unit(
    name = "parcel",
    deps = [
        ":picture_source",
        "//base:text",
        "//proto:job_spec",
    ],
)
