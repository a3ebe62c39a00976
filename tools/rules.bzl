"""Shorthand for the usual target: NAME.h, NAME.cc and a NAME_test.cc beside them."""

load(":precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS", "UNHURRIED")

def unit(name, deps = [], srcs = [], hdrs = [], test_deps = [], copts = [], **attrs):
    """A library from whichever of NAME.h and NAME.cc exist, and a test if NAME_test.cc does.

    Args:
      name: The target, and the stem of its files.
      deps: The library's dependencies, beside Abseil.
      srcs: Further sources.
      hdrs: Further headers.
      test_deps: Further dependencies of the test.
      copts: Further options of the compiler.
      **attrs: Passed to cc_library.
    """
    native.cc_library(
        name = name,
        srcs = native.glob([name + ".cc"], allow_empty = True) + srcs,
        hdrs = native.glob([name + ".h"], allow_empty = True) + hdrs,
        linkstatic = True,
        copts = PRECOMPILED_COPTS + copts,
        deps = deps + PRECOMPILED + ["@deps//:absl"],
        **attrs
    )
    if native.glob([name + "_test.cc"], allow_empty = True):
        unit_test(name + "_test", deps = [":" + name] + test_deps)

def unit_test(name, deps, **attrs):
    native.cc_test(
        name = name,
        size = "medium",
        srcs = [name + ".cc"],
        # Tests compile in half the time, and the code under test is still optimised.
        copts = PRECOMPILED_COPTS + UNHURRIED,
        deps = deps + ["//base:testing"],
        **attrs
    )

def embedded_files(name, srcs, header, function):
    """NAME.cc, which defines a function that gives each file's contents by its base name.

    Args:
      name: The stem of the source.
      srcs: Files of text.
      header: Where the function is declared.
      function: Its qualified name.
    """
    native.genrule(
        name = name + "_source",
        srcs = srcs,
        outs = [name + ".cc"],
        cmd = """{{
      echo '#include "{header}"'
      echo 'decltype({function}()) {function}() {{ return {{'
      for file in $(SRCS); do
        printf '{{"%s", R"asset(' "$$(basename "$$file")"
        cat "$$file"
        echo ')asset"}},'
      done
      echo '}}; }}'
    }} >$@""".format(header = header, function = function),
    )
