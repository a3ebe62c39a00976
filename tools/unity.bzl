"""A unity build: the sources of a folder that have the same options are compiled as one text.

Most of the compiler's time goes on the templates of the standard library, Abseil and Protobuf. This
way it instantiates and optimises them once a folder, not once a file.
"""

_SourcesInfo = provider("What a target leaves to `objects`.", fields = ["files", "copts", "unity"])

def _sources(ctx):
    link_flags = cc_common.create_linker_input(owner = ctx.label, user_link_flags = ctx.attr.linkopts)
    own = CcInfo(
        compilation_context = cc_common.create_compilation_context(
            headers = depset(ctx.files.hdrs + [it for it in ctx.files.srcs if it.extension == "h"]),
            system_includes = depset([ctx.bin_dir.path + "/" + it for it in ctx.attr.generated_includes]),
            defines = depset(ctx.attr.defines),
        ),
        linking_context = cc_common.create_linking_context(linker_inputs = depset([link_flags])),
    )
    return [
        DefaultInfo(runfiles = ctx.runfiles().merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])),
        cc_common.merge_cc_infos(cc_infos = [own] + [dep[CcInfo] for dep in ctx.attr.deps]),
        _SourcesInfo(files = ctx.files.srcs, copts = ctx.attr.copts, unity = ctx.attr.unity),
    ]

sources = rule(
    doc = "Like cc_library, except that `objects` compiles it. Those who depend on it get its headers.",
    implementation = _sources,
    attrs = {
        "copts": attr.string_list(),
        "defines": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "generated_includes": attr.string_list(doc = "Folders of generated headers, for <...>."),
        "hdrs": attr.label_list(allow_files = True),
        "linkopts": attr.string_list(),
        "srcs": attr.label_list(allow_files = True),
        "unity": attr.bool(default = True, doc = "Whether its sources may share a text."),
    },
)

def _uses_grpc(target):
    inputs = target[CcInfo].linking_context.linker_inputs.to_list()
    return any(["-lgrpc++" in it.user_link_flags for it in inputs])

def _batches(targets):
    """The sources of each text and their targets, by all that they have in common."""
    batches = {}
    for target in targets:
        info = target[_SourcesInfo]

        # An object is linked whole, and a program that needs no gRPC should not get it.
        common = (tuple(info.copts), _uses_grpc(target))
        for file in info.files:
            if file.extension == "cc":
                place = file.short_path.rpartition("/")[0] if info.unity else file.short_path
                batches.setdefault((place, common), {})[file] = target
    return batches

def _objects(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    outputs = []
    for members in _batches(ctx.attr.of).values():
        files = sorted(members, key = lambda file: file.short_path)
        targets = depset(members.values()).to_list()
        name = "%s/%s" % (ctx.label.name, files[0].short_path.removesuffix(".cc"))
        text = files[0]
        if len(files) > 1:
            text = ctx.actions.declare_file(name + ".unity.cc")
            ctx.actions.write(text, "".join(['#include "%s"\n' % file.short_path for file in files]))
        included = files + [it for target in targets for it in target[_SourcesInfo].files if it.extension != "cc"]
        _, compiled = cc_common.compile(
            actions = ctx.actions,
            cc_toolchain = toolchain,
            feature_configuration = features,
            name = name,
            srcs = [text],
            # An included source is not the main file, where GCC would let anonymous types be members.
            user_compile_flags = [
                ctx.expand_make_variables("copts", it, {})
                for it in targets[0][_SourcesInfo].copts + ["-Wno-subobject-linkage"]
            ],
            compilation_contexts = [it[CcInfo].compilation_context for it in targets] +
                                   [cc_common.create_compilation_context(headers = depset(included))],
        )
        outputs += compiled.pic_objects
    link_flags = cc_common.merge_cc_infos(cc_infos = [it[CcInfo] for it in ctx.attr.of]).linking_context
    return [DefaultInfo(files = depset(outputs)), CcInfo(linking_context = link_flags)]

objects = rule(
    doc = "Compiles some targets of `sources`. As a dependency, it gives what they must be linked with.",
    implementation = _objects,
    attrs = {
        "of": attr.label_list(providers = [_SourcesInfo]),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
)
