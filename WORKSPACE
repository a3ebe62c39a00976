workspace(name = "lockstep")

load("//third_party:charts.bzl", "chart_library")
load("//third_party:cuda.bzl", "local_cuda")
load("//third_party:deps.bzl", "conda_deps")

# Bazel would download these three only to reach its built-in rules.
[
    local_repository(
        name = name,
        path = "third_party/native_rules",
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]

conda_deps(name = "deps")

chart_library(name = "charts")

local_cuda(name = "cuda")
