"""Runs clang-tidy on each C++ source as a Bazel action, so that results are cached like objects."""

load("@deps//:prefix.bzl", "DEPS")

def _clang_tidy(target, ctx):
    if CcInfo not in target or "generated" in ctx.rule.attr.tags:
        return []
    context = target[CcInfo].compilation_context
    sources = [file for file in getattr(ctx.rule.files, "srcs", []) if file.extension == "cc"]
    stamps = []
    for source in sources:
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
        arguments = ctx.actions.args()
        arguments.add_all([stamp, ctx.var["linters"] + "/bin/clang-tidy", "--quiet", source, "--"])
        arguments.add_all(["-std=c++20", "-DABSL_DEFINE_UNQUALIFIED_STATUS_MACROS"])

        # One instruction set is enough to see every line of a kernel.
        arguments.add("-DHWY_COMPILE_ONLY_STATIC")
        arguments.add_all(context.defines, format_each = "-D%s")
        arguments.add_all(context.local_defines, format_each = "-D%s")
        arguments.add_all(context.quote_includes, before_each = "-iquote")
        arguments.add_all(context.system_includes, before_each = "-isystem")
        arguments.add_all(["-isystem", DEPS + "/include"])
        ctx.actions.run_shell(
            command = """
                stamp=$1; shift
                sysroot=$('{deps}/bin/gcc' -print-sysroot)
                gcc=$(dirname "$('{deps}/bin/gcc' -print-libgcc-file-name)")
                "$@" --sysroot="$sysroot" --gcc-install-dir="$gcc" >"$stamp" 2>&1 ||
                    {{ cat "$stamp" >&2; exit 1; }}
            """.format(deps = DEPS),
            arguments = [arguments],
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
