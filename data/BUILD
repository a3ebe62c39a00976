load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "embedded_files", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "formats/archive",
    deps = [
        ":names",
        ":progress",
        "@deps//:archive",
    ],
)

unit(
    name = "fetch/catalog",
    deps = [
        ":dataset",
        "//base:file",
    ],
)

unit(
    name = "formats/cifar",
    deps = [
        ":splits",
        "//base:text",
        "//base:unicode",
    ],
)

unit(
    name = "image/class_folders",
    deps = [
        ":file_tree",
        ":image/rgb_image",
        ":table/label_table",
    ],
)

unit(
    name = "image/classes",
    deps = [
        ":image/listing",
        ":splits",
        "//base:unicode",
    ],
)

unit(
    name = "image/colour",
    copts = ["-O3"],
    deps = [":dataset"],
)

unit(
    name = "image/contact_sheet",
    deps = [
        ":dataset",
        ":formats/png_writer",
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
    name = "fetch/download",
    copts = UNHURRIED,
    deps = [
        ":fetch/catalog",
        ":fetch/http",
        ":formats/archive",
        ":formats/gzip_reader",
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
        ":formats/records",
        ":splits",
        ":targets",
        ":text/token_set",
    ],
)

unit(
    name = "image/generated",
    copts = ["-O3"],
    deps = [
        ":dataset",
        "//base:random",
    ],
)

unit(
    name = "formats/gzip_reader",
    deps = [
        "//base:file",
        "@deps//:zlib",
    ],
)

unit(
    name = "fetch/http",
    deps = [
        ":progress",
        "//base:file",
        "//base:text",
        "//rpc:ca_bundle",
        "@deps//:curl",
    ],
)

unit(
    name = "fetch/hub",
    copts = UNHURRIED,
    deps = [
        ":fetch/hub_repository",
        ":image/transforms",
        "//base:json_limits",
        "@deps//:json",
    ],
)

unit(
    name = "fetch/hub_repository",
    copts = UNHURRIED,
    deps = [
        ":fetch/http",
        ":names",
        "//base:log",
        "//base:sha256",
    ],
)

unit(
    name = "formats/idx",
    copts = ["-O3"],
    deps = [
        ":dataset",
        ":formats/gzip_reader",
        "//base:text",
        "//ops:core/tensor",
    ],
)

unit(
    name = "table/label_table",
    deps = [
        ":image/classes",
        ":image/image_finder",
        ":table/table",
    ],
)

unit(
    name = "image/layout",
    deps = [
        ":formats/shards",
        ":image/class_folders",
    ],
)

unit(
    name = "image/listing",
    deps = [":names"],
)

unit(
    name = "pipeline/loader",
    test_deps = ["//job:testing"],
    deps = [
        ":pipeline/image_collator",
        "//ops:core/host_backend",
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
    name = "formats/npy_file",
    deps = [
        ":dataset",
        ":file_hasher",
        ":stable_file",
        "//base:text",
        "//ops:core/tensor",
    ],
)

unit(
    name = "formats/numpy",
    deps = [
        ":formats/npy_file",
        ":formats/unpacked",
        ":holdout",
        ":splits",
        ":targets",
        "//base:random",
        "//base:text",
        "//ops:core/tensor",
        "//proto:job_spec",
    ],
)

unit(
    name = "pipeline/image_collator",
    copts = ["-O3"],
    deps = [
        ":image/levels",
        ":image/transforms",
        ":pipeline/collator",
        ":source",
        "//job:recipe",
        "//ops:core/microbatch",
    ],
)

unit(
    name = "formats/upload_archive",
    deps = [
        ":image/layout",
        ":parsed",
        "//proto:job_spec",
    ],
)

unit(
    name = "image/rgb_image",
    srcs = [
        "formats/bmp.cc",
        "formats/codecs.h",
        "formats/gif.cc",
        "formats/jpeg.cc",
        "formats/png.cc",
        "formats/tiff.cc",
        "formats/webp.cc",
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
    name = "image/image_finder",
    deps = [":names"],
)

unit(
    name = "image/image_set",
    deps = [
        ":file_hasher",
        ":image/listing",
        ":image/resample",
    ],
)

unit(
    name = "image/image_source",
    deps = [
        ":holdout",
        ":image/image_set",
        ":image/layout",
        ":image/packed",
        ":splits",
        ":targets",
        "//base:random",
        "//proto:job_spec",
    ],
)

unit(
    name = "progress",
)

unit(
    name = "image/resample",
    copts = ["-O3"],
    # .bazelrc names it.
    unity = False,
    deps = [":image/rgb_image"],
)

unit(
    name = "formats/shards",
    deps = [
        ":formats/unpacked",
        ":image/listing",
    ],
)

unit(
    name = "source",
    deps = [
        ":fetch/catalog",
        ":fingerprint",
        ":formats/cifar",
        ":formats/idx",
        ":formats/numpy",
        ":image/generated",
        ":image/image_source",
        ":image/mask_source",
        ":parsed",
        ":s3_source",
        ":table/parse_table",
        ":targets",
        ":text/token_set",
        "//job:task_keys",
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
    name = "image/transform",
    srcs = glob(
        [
            "image/augment/*.cc",
            "image/augment/*.h",
        ],
        allow_empty = True,
    ),
    copts = ["-O3"],
    deps = [
        ":image/colour",
        ":image/resample",
        "//base:portable_math",
        "//proto:job_spec",
    ],
)

unit(
    name = "table/table",
    deps = [
        ":names",
        "//base:json_limits",
        "//base:unicode",
        "@deps//:json",
    ],
)

unit(
    name = "image/transforms",
    copts = ["-O3"],
    test_deps = ["//job:testing"],
    deps = [
        ":image/transform",
        ":splits",
        "//ops:kernel_math",
    ],
)

unit(
    name = "formats/unpacked",
    copts = UNHURRIED,
    deps = [
        ":formats/archive",
        "//base:process",
        "//base:sha256",
    ],
)

unit(
    name = "formats/records",
    deps = [
        ":dataset",
        ":stable_file",
        "//job:schema",
    ],
)

unit(
    name = "pipeline/collator",
    deps = [
        ":image/transforms",
        ":pipeline/feed",
        "//ops:core/microbatch",
        "//ops:core/uploader",
    ],
)

unit(
    name = "pipeline/feed",
    deps = [
        "//base:status",
        "//proto:feed",
    ],
)

unit(
    name = "pipeline/record_collator",
    deps = [
        ":formats/records",
        ":pipeline/collator",
    ],
)

unit(
    name = "stable_file",
    deps = [":file_hasher"],
)

embedded_files(
    name = "parse/text_sources",
    srcs = ["//python:text"],
    function = "lockstep::data::TextSources",
    header = "data/parse/python.h",
)

embedded_files(
    name = "parse/table_sources",
    srcs = ["//python:table"],
    function = "lockstep::data::TableSources",
    header = "data/parse/python.h",
)

unit(
    name = "parse/python",
    srcs = [
        "parse/table_sources.cc",
        "parse/text_sources.cc",
    ],
    copts = UNHURRIED,
    linkopts = ["-ldl"],
    deps = [
        "//base:process",
        "//base:signals",
        "//base:text",
        "@deps//:json",
    ],
)

unit(
    name = "text/text_splits",
    copts = UNHURRIED,
    deps = [
        ":names",
        ":parse/cache",
    ],
)

unit(
    name = "text/tokenise",
    copts = UNHURRIED,
    deps = [
        ":file_hasher",
        ":names",
        ":text/token_set",
        ":text/tokenizer",
    ],
)

unit(
    name = "text/token_set",
    deps = [
        ":parse/cache",
        ":splits",
        ":stable_file",
        ":targets",
        "//base:random",
        "//base:text",
        "//proto:job_spec",
        "//proto:program",
    ],
)

unit(
    name = "text/packing",
    test_deps = ["//base:random"],
    deps = ["//base:math"],
)

unit(
    name = "pipeline/token_collator",
    deps = [
        ":pipeline/collator",
        ":text/packing",
        ":text/token_set",
        "//job:recipe",
        "//job:schema",
        "//job:transformer",
    ],
)

unit(
    name = "holdout",
    deps = [
        ":splits",
        "//base:random",
        "//base:text",
        "//proto:job_spec",
    ],
)

unit(
    name = "targets",
    deps = [
        ":dataset",
        ":names",
        "//base:text",
        "//base:unicode",
        "//job:task",
        "//proto:checkpoint",
    ],
)

unit(
    name = "text/tokenizer",
    copts = UNHURRIED,
    deps = [":parse/python"],
)

unit(
    name = "parse/cache",
    copts = UNHURRIED,
    deps = [
        ":dataset",
        ":parse/python",
        ":stable_file",
    ],
)

unit(
    name = "table/parse_table",
    copts = UNHURRIED,
    deps = [
        ":parse/cache",
        ":table/label_table",
        ":table/table_set",
        "//job:recipe",
    ],
)

unit(
    name = "table/encoding",
    deps = [
        ":targets",
        "//proto:program",
    ],
)

unit(
    name = "table/table_set",
    deps = [
        ":holdout",
        ":parse/cache",
        ":table/encoding",
    ],
)

unit(
    name = "image/mask_colours",
    deps = [":image/rgb_image"],
)

unit(
    name = "image/mask_source",
    deps = [
        ":file_tree",
        ":holdout",
        ":image/image_set",
        ":image/mask_colours",
    ],
)

unit(
    name = "formats/png_writer",
    deps = [
        ":dataset",
        "@deps//:png",
    ],
)

unit(
    name = "formats/parquet_files",
    deps = [":names"],
)

unit(
    name = "image/packed",
    deps = [
        ":formats/parquet_files",
        ":image/listing",
        ":parse/cache",
        ":splits",
        "//proto:job_spec",
        "@deps//:json",
    ],
)

unit(
    name = "image/parse_images",
    copts = UNHURRIED,
    deps = [
        ":image/packed",
        ":table/parse_table",
    ],
)

unit(
    name = "fetch/s3_cache",
    copts = UNHURRIED,
    deps = [
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "parsed",
    copts = UNHURRIED,
    deps = [
        ":image/image_source",
        ":table/table_set",
        ":text/token_set",
    ],
)

unit(
    name = "fetch/s3_mirror",
    copts = UNHURRIED,
    deps = [
        ":fetch/s3_cache",
        ":progress",
        "//rpc:s3/client",
    ],
)

unit(
    name = "s3_source",
    copts = UNHURRIED,
    deps = [
        ":fetch/s3_mirror",
        ":names",
        ":table/label_table",
    ],
)

unit(
    name = "image/levels",
    copts = ["-O3"],
    deps = [":dataset"],
)

folder_library()
