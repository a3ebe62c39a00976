"""A header that GCC has parsed once for all sources."""

# For code that is not on the path of a step, where optimising would only lengthen a build.
UNHURRIED = ["-O0", "-U_FORTIFY_SOURCE"]

# The options and the dependency of a target that uses it.
PRECOMPILED_COPTS = ["-include", "$(BINDIR)/tools/precompiled.h"]
PRECOMPILED = ["//tools:precompiled"]

_VARIANTS = {
    "optimised": [],
    "optimised-protobuf": ["-DLOCKSTEP_USES_PROTOBUF"],
    "unhurried": UNHURRIED,
    "unhurried-protobuf": UNHURRIED + ["-DLOCKSTEP_USES_PROTOBUF"],
}

def _precompiled_header(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.run_shell(
        inputs = ctx.files.srcs,
        outputs = [header],
        arguments = [file.path for file in [header] + ctx.files.srcs],
        command = 'cat "${@:2}" >"$1"',
    )
    files = [header]

    # GCC takes whichever file of NAME.h.gch/ fits its options, or else the header itself.
    for variant in ctx.attr.variants:
        extra = _VARIANTS[variant]
        output = ctx.actions.declare_file("%s.gch/%s" % (header.basename, variant))
        flags = cc_common.get_memory_inefficient_command_line(
            feature_configuration = features,
            action_name = "c++-compile",
            variables = cc_common.create_compile_variables(
                feature_configuration = features,
                cc_toolchain = toolchain,
                user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + extra,
                use_pic = True,
            ),
        )
        ctx.actions.run(
            executable = toolchain.compiler_executable,
            arguments = flags + ["-x", "c++-header", header.path, "-o", output.path],
            inputs = [header],
            outputs = [output],
            use_default_shell_env = True,
            mnemonic = "Precompile",
        )
        files.append(output)
    context = cc_common.create_compilation_context(headers = depset(files))
    return [CcInfo(compilation_context = context)]

precompiled_header = rule(
    implementation = _precompiled_header,
    attrs = {
        "srcs": attr.label_list(allow_files = [".h"]),
        "variants": attr.string_list(default = _VARIANTS.keys()),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
)
