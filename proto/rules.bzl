"""C++ for lockstep.v1. Messages and gRPC stubs are separate targets, so that only services link gRPC."""

load("@deps//:prefix.bzl", "DEPS")
load("//tools:precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS")
load("//tools:unity.bzl", "sources")

# Private names of every generated file, which would clash in a unity build.
_REPEATED_NAMES = "schemas|file_message_globals|_static_init2_"

def _generate(name, path, kind, flags, deps):
    files = ["%s.%s.%s" % (path, kind, extension) for extension in ["cc", "h"]]
    native.genrule(
        name = name + "_sources",
        srcs = native.glob(["**/*.proto"]),
        outs = files,
        cmd = "'%s/bin/protoc' -Iproto %s proto/%s.proto && " % (DEPS, flags, path) +
              "sed -Ei 's/\\b(%s)\\b/&of_%s/' $(location %s)" % (_REPEATED_NAMES, name, files[0]),
        visibility = ["//visibility:private"],
    )
    sources(
        name = name,
        srcs = files[:1],
        hdrs = files[1:],
        copts = PRECOMPILED_COPTS + ["-O1", "-w"],
        generated_includes = ["proto"],
        deps = deps + PRECOMPILED,
    )

def messages(name, deps = [], folder = "lockstep/v1"):
    _generate(name, folder + "/" + name, "pb", "--cpp_out=$(RULEDIR)", deps + ["@deps//:protobuf"])

def stubs(name, folder = "lockstep/v1"):
    stem = name.removesuffix("_grpc")
    flags = "--plugin=protoc-gen-grpc='%s/bin/grpc_cpp_plugin' --grpc_out=$(RULEDIR)" % DEPS
    _generate(name, folder + "/" + stem, "grpc.pb", flags, [":" + stem, "@deps//:grpc"])

def descriptor_set(name):
    """NAME.binpb describes lockstep.v1, for the Python package."""
    native.genrule(
        name = name,
        srcs = native.glob(["**/*.proto"]),
        outs = [name + ".binpb"],
        cmd = "'%s/bin/protoc' -Iproto --include_imports -o $@ proto/lockstep/v1/*.proto" % DEPS,
    )
