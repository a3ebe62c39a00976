load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "embedded_files", "folder_library", "unit")

package(default_visibility = later_folders())

embedded_files(
    name = "page",
    srcs = glob(["page/*"]) + ["@charts//:plotly.min.js"],
    function = "lockstep::web::Assets",
    header = "web/assets.h",
)

unit(
    name = "assets",
    srcs = ["page.cc"],
)

unit(
    name = "api",
    copts = ["-O1"],
    deps = [
        ":settings_table",
        "//base:version",
        "//history:query",
        "//history:runs",
        "//history:sweep_driver",
        "//job:events",
        "//job:message_json",
        "//job:yaml_writer",
        "//telemetry:diagnosis",
        "//telemetry:http",
        "@deps//:json",
    ],
)

unit(
    name = "site",
    copts = UNHURRIED,
    deps = [
        ":api",
        ":assets",
        "//base:process",
        "//rpc:access",
    ],
)

unit(
    name = "settings_table",
    deps = [
        "//job:changes",
        "//proto:job",
    ],
)

folder_library()
