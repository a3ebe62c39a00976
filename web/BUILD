load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

genrule(
    name = "assets_source",
    srcs = glob(["page/*"]),
    outs = ["page.cc"],
    cmd = """{
        echo '#include "web/assets.h"'
        echo 'decltype(lockstep::web::Assets()) lockstep::web::Assets() { return {'
        for file in $(SRCS); do
            printf '{"%s", R"asset(' "$$(basename "$$file")"
            cat "$$file"
            echo ')asset"},'
        done
        echo '}; }'
    } >$@""",
)

unit(
    name = "assets",
    srcs = ["page.cc"],
)

unit(
    name = "api",
    copts = ["-O1"],
    deps = [
        "//base:version",
        "//history:query",
        "//history:runs",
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
