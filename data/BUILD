load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "archive",
    deps = [
        ":names",
        ":progress",
        "@deps//:archive",
    ],
)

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
        "//base:unicode",
    ],
)

unit(
    name = "class_folders",
    deps = [
        ":file_tree",
        ":label_table",
        ":picture",
    ],
)

unit(
    name = "classes",
    deps = [
        ":listing",
        ":splits",
        "//base:unicode",
    ],
)

unit(
    name = "colour",
    copts = ["-O3"],
    deps = [":dataset"],
)

unit(
    name = "contact_sheet",
    deps = [
        ":dataset",
        "@deps//:png",
    ],
)

unit(
    name = "dataset",
    deps = [
        "//base:math",
        "//base:sha256",
        "//base:status",
    ],
)

unit(
    name = "download",
    copts = UNHURRIED,
    deps = [
        ":archive",
        ":catalog",
        ":gzip_reader",
        ":http",
        "//base:log",
        "//base:sha256",
    ],
)

unit(
    name = "file_hasher",
    deps = [
        ":progress",
        "//base:file",
        "//base:sha256",
    ],
)

unit(
    name = "file_tree",
    deps = [":names"],
)

unit(
    name = "fingerprint",
    deps = [
        ":file_hasher",
        ":splits",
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
        ":progress",
        "//base:file",
        "//base:text",
        "@deps//:curl",
    ],
)

unit(
    name = "hub",
    copts = UNHURRIED,
    deps = [
        ":hub_repository",
        ":transforms",
        "@deps//:json",
    ],
)

unit(
    name = "hub_repository",
    copts = UNHURRIED,
    deps = [
        ":http",
        ":names",
        "//base:log",
        "//base:sha256",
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
    name = "label_table",
    deps = [
        ":classes",
        ":picture_finder",
        ":table",
    ],
)

unit(
    name = "layout",
    deps = [
        ":class_folders",
        ":shards",
    ],
)

unit(
    name = "listing",
    deps = [":names"],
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
    name = "names",
    deps = [
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "npy_file",
    deps = [
        ":dataset",
        ":file_hasher",
        "//base:text",
        "//ops:tensor",
    ],
)

unit(
    name = "numpy",
    deps = [
        ":npy_file",
        ":splits",
        ":unpacked",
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
    name = "parcel",
    deps = [
        ":layout",
        "//proto:job_spec",
    ],
)

unit(
    name = "picture",
    srcs = [
        "bmp.cc",
        "codecs.h",
        "gif.cc",
        "jpeg.cc",
        "png.cc",
        "tiff.cc",
        "webp.cc",
    ],
    deps = [
        ":dataset",
        ":names",
        "//base:text",
        "@deps//:gif",
        "@deps//:jpeg",
        "@deps//:leptonica",
        "@deps//:png",
        "@deps//:tiff",
        "@deps//:webp",
    ],
)

unit(
    name = "picture_finder",
    deps = [":names"],
)

unit(
    name = "picture_set",
    deps = [
        ":file_hasher",
        ":listing",
        ":resample",
    ],
)

unit(
    name = "picture_source",
    deps = [
        ":layout",
        ":picture_set",
        ":splits",
        "//base:random",
        "//proto:job_spec",
    ],
)

unit(
    name = "progress",
)

unit(
    name = "resample",
    copts = ["-O3"],
    deps = [":picture"],
)

unit(
    name = "shards",
    deps = [
        ":listing",
        ":unpacked",
    ],
)

unit(
    name = "source",
    deps = [
        ":catalog",
        ":cifar",
        ":fingerprint",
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
    name = "table",
    deps = [
        ":names",
        "//base:unicode",
        "@deps//:json",
    ],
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
    name = "unpacked",
    copts = UNHURRIED,
    deps = [
        ":archive",
        "//base:process",
        "//base:sha256",
    ],
)
