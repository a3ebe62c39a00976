load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "folder_library")
load(":rules.bzl", "descriptor_set", "messages", "stubs")

package(default_visibility = later_folders())

messages(name = "rule")

messages(
    name = "job_spec",
    deps = [":rule"],
)

messages(
    name = "job",
    deps = [
        ":job_spec",
        ":profile",
    ],
)

messages(name = "profile")

messages(name = "credentials")

messages(
    name = "sweep",
    deps = [":job"],
)

messages(
    name = "event",
    folder = "tensorboard",
)

messages(
    name = "cluster",
    deps = [":job"],
)

messages(
    name = "coordinator",
    deps = [
        ":cluster",
        ":sweep",
    ],
)

stubs(name = "coordinator_grpc")

messages(
    name = "checkpoint",
    deps = [":job"],
)

messages(
    name = "worker",
    deps = [":cluster"],
)

stubs(name = "worker_grpc")

messages(name = "parameter_server")

stubs(name = "parameter_server_grpc")

messages(
    name = "health",
    folder = "grpc/health/v1",
)

stubs(
    name = "health_grpc",
    folder = "grpc/health/v1",
)

descriptor_set(name = "api")

messages(name = "program")

messages(name = "feed")

stubs(name = "feed_grpc")

messages(name = "transfer")

stubs(name = "transfer_grpc")

folder_library()
