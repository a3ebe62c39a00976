load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "exchange",
    deps = ["//ops:backend"],
)

unit(
    name = "parameter_client",
    deps = [
        ":exchange",
        "//proto:cluster",
        "//proto:parameter_server_grpc",
        "//rpc:channel",
        "//rpc:chunks",
    ],
)
