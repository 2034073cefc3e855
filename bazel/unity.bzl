"""Joins sources into one translation unit, so that their headers and templates compile once."""

def _unity_source_impl(ctx):
    joined = ctx.actions.declare_file(ctx.label.name + ".cc")

    # GCC takes an included source for a header, in which private types would be a mistake.
    lines = ['#pragma GCC diagnostic ignored "-Wsubobject-linkage"\n']
    lines += ['#include "%s"\n' % each.path for each in ctx.files.srcs]
    ctx.actions.write(joined, "".join(lines))
    return [DefaultInfo(files = depset([joined]))]

unity_source = rule(
    implementation = _unity_source_impl,
    attrs = {"srcs": attr.label_list(allow_files = [".cc"])},
)
