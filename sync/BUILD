load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "folder_library", "unit")

package(default_visibility = later_folders())

unit(
    name = "allreduce",
    test_deps = ["//ops/reference:backend"],
    deps = [
        ":bucket_sum",
        ":chain_sum",
        ":shared_sum",
        ":state_transfer",
        "//ops:optim/norm",
    ],
)

unit(
    name = "bucket_sum",
    deps = [
        ":exchange",
        ":route",
        ":staging",
        "//ops:core/collectives",
        "//telemetry:trace_part",
    ],
)

unit(
    name = "compression",
    # For its vectorised loops.
    copts = ["-O3"],
    test_deps = ["//job:testing"],
    deps = [
        "//base:status",
        "//ops:core/formats",
        "//proto:job_spec",
        "//proto:parameter_server",
    ],
)

unit(
    name = "exchange",
    deps = [
        ":control_channel",
        "//ops:optim/optimizer",
        "//proto:profile",
    ],
)

unit(
    name = "rendezvous",
    deps = [
        ":exchange",
        "//proto:worker_grpc",
        "//rpc:channel",
    ],
)

unit(
    name = "parameter_client",
    deps = [
        ":compression",
        ":exchange",
        ":parameter_link",
        ":staging",
        "//job:recipe",
        "//ops:optim/norm",
        "//proto:cluster",
        "//rpc:chunks",
        "//telemetry:trace_part",
    ],
)

unit(
    name = "parameter_link",
    deps = [
        "//proto:parameter_server_grpc",
        "//rpc:channel",
    ],
)

unit(
    name = "route",
    test_deps = ["//base:random"],
    deps = [
        "//ops:core/collectives",
        "//ops:optim/sum_tree",
    ],
)

unit(
    name = "staging",
    deps = [
        "//base:text",
        "//ops:core/backend",
    ],
)

unit(
    name = "ucc",
    deps = [
        ":rendezvous",
        ":staging",
        ":ucc_library",
        "//base:process",
        "//ops:core/collectives",
    ],
)

unit(
    name = "ucc_library",
    deps = [
        "//base:status",
        "@deps//:ucc",
    ],
)

unit(
    name = "network",
    deps = [
        ":tls_group",
        ":ucc",
        "//proto:cluster",
    ],
)

unit(
    name = "tls_group",
    deps = [
        ":rendezvous",
        ":tls_link",
        "//base:sha256",
        "//ops:core/collectives",
    ],
)

unit(
    name = "tls_link",
    deps = [
        "//base:file",
        "//rpc:address",
        "@deps//:ssl",
    ],
)

unit(
    name = "control_channel",
    deps = [
        "//base:math",
        "//base:status",
    ],
)

unit(
    name = "shared_memory",
    deps = [
        "//base:file",
        "//base:sha256",
        "//ops:core/backend",
    ],
)

unit(
    name = "shared_sum",
    deps = [
        ":exchange",
        ":shared_memory",
        "//telemetry:trace_part",
    ],
)

unit(
    name = "block_transfer",
    deps = [
        ":exchange",
        ":staging",
    ],
)

unit(
    name = "chain_sum",
    deps = [
        ":block_transfer",
        "//ops:optim/flat_norm",
    ],
)

unit(
    name = "state_transfer",
    deps = [
        ":exchange",
        ":staging",
    ],
)

unit(
    name = "testing",
    testonly = True,
    deps = [":rendezvous"],
)

folder_library()
