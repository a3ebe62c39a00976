load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "catalog",
    deps = ["//base:file", ":dataset", ],
)

unit(
    name = "cifar",
    deps = ["//base:text", ":splits", ],
)

unit(
    name = "colour",
    copts = ["-O3"],
    deps = [":dataset", ],
)

unit(
    name = "csv",
    deps = [":listing", ],
)

unit(
    name = "dataset",
    deps = ["//base:math", "//base:status", ],
)

unit(
    name = "download",
    deps = ["//base:sha256", ":catalog", ":gzip_reader", ":http", ":tar", ],
)

unit(
    name = "generated",
    copts = ["-O3"],
    deps = ["//base:random", ":dataset", ],
)

unit(
    name = "gzip_reader",
    deps = ["//base:file", "@deps//:zlib", ],
)

unit(
    name = "http",
    deps = ["//base:file", "@deps//:curl", ],
)

unit(
    name = "hub",
    deps = ["//base:sha256", ":http", ":transforms", "@deps//:json", ],
)

unit(
    name = "idx",
    copts = ["-O3"],
    deps = ["//base:text", "//ops:tensor", ":dataset", ":gzip_reader", ],
)

unit(
    name = "listing",
    deps = ["//base:file", ":picture", ],
)

unit(
    name = "loader",
    test_deps = ["//job:testing", ],
    deps = ["//ops:host_backend", ":packer", ],
)

unit(
    name = "packer",
    copts = ["-O3"],
    deps = ["//job:recipe", "//ops:packet", ":source", ":transforms", ],
)

unit(
    name = "picture_set",
    deps = [":listing", ":resample", ],
)

unit(
    name = "picture_source",
    deps = ["//base:random", "//proto:job_spec", ":csv", ":picture_set", ":splits", ":tar", ],
)

unit(
    name = "resample",
    copts = ["-O3"],
    deps = [":picture", ],
)

unit(
    name = "source",
    deps = [":catalog", ":cifar", ":generated", ":idx", ":picture_source", ],
)

unit(
    name = "splits",
    deps = ["//base:file", ":dataset", ],
)

unit(
    name = "steps",
    copts = ["-O3"],
    deps = ["//base:portable_math", "//proto:job_spec", ":colour", ":resample", ],
)

unit(
    name = "tar",
    deps = [":listing", ],
)

unit(
    name = "transforms",
    copts = ["-O3"],
    test_deps = ["//job:testing", ],
    deps = ["//ops:kernel_math", ":steps", ],
)

unit(
    name = "picture",
    srcs = [
        "codecs.h",
        "jpeg.cc",
        "png.cc",
        "webp.cc",
    ],
)

unit(
    name = "contact_sheet",
    deps = [":dataset", "@deps//:png", ],
)

unit(
    name = "parcel",
    deps = ["//proto:job_spec", ":csv", ],
)
