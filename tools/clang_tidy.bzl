"""Runs clang-tidy on each C++ source as a Bazel action, so that results are cached like objects."""

def _clang_tidy(target, ctx):
    if CcInfo not in target or "generated" in ctx.rule.attr.tags:
        return []
    context = target[CcInfo].compilation_context
    sources = [file for file in getattr(ctx.rule.files, "srcs", []) if file.extension == "cc"]

    # GCC's precompiled headers are large, and of no use here.
    headers = [file for file in context.headers.to_list() if ".gch/" not in file.path]
    stamps = []
    for source in sources:
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
        arguments = ctx.actions.args()
        arguments.add_all([stamp, ctx.var["clang_tidy"], source, "--"])
        arguments.add_all(context.defines, format_each = "-D%s")
        arguments.add_all(context.local_defines, format_each = "-D%s")
        arguments.add_all(context.quote_includes, before_each = "-iquote")
        arguments.add_all(context.system_includes, before_each = "-isystem")
        ctx.actions.run_shell(
            command = 'stamp=$1; shift; "$@" >"$stamp" 2>&1 || { cat "$stamp" >&2; exit 1; }',
            arguments = [arguments],
            inputs = depset([source, ctx.file._config], transitive = [depset(headers)]),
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
