load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "package_objects", "unit")

package(default_visibility = later_folders())

unit(
    name = "backend",
    # It instantiates what the kernels specialise.
    unity = False,
    deps = [
        ":kernels",
        "//ops:core/host_backend",
        "//ops:defs/all",
    ],
)

unit(
    name = "kernels",
    srcs = glob(
        ["*.cc"],
        exclude = ["backend.cc"],
    ),
    deps = [
        "//base:random",
        "//ops:core/backend",
        "//ops:defs/all",
        "//ops:optim/norm",
    ],
)

package_objects()
