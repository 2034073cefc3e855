"""The external repositories: libraries, PyTorch and ggml from conda-forge, and the CUDA toolkit if present."""

def _install(ctx, packages, flags = []):
    script = Label("//bazel:conda.sh")
    ctx.watch(packages)
    ctx.getenv("SPILLWAY_CACHE")  # Read by the script; asking for it here makes Bazel track it.
    ctx.report_progress("Installing libraries from conda-forge")
    result = ctx.execute(
        ["bash", "-c", 'source "$0" && conda_environment "$@"', script, packages] + flags,
        timeout = 3600,
    )
    if result.return_code != 0:
        fail(result.stderr)
    return result.stdout.strip()

def _libraries_impl(ctx):
    prefix = ctx.getenv("SPILLWAY_LIBRARY_PREFIX") or _install(ctx, Label("//bazel:environments/libraries.txt"))
    ctx.symlink(prefix + "/include", "include")
    ctx.symlink(prefix + "/bin/protoc", "protoc")
    abseil = sorted([
        '"-l%s"' % file.basename[len("lib"):-len(".so")]
        for file in ctx.path(prefix + "/lib").readdir()
        if file.basename.startswith("libabsl_") and file.basename.endswith(".so")
    ])

    # It is unused, and defines symbols that PyTorch defines too.
    abseil.remove('"-labsl_log_flags"')
    ctx.template("BUILD.bazel", Label("//bazel:libraries.BUILD"), {
        '"%{abseil}"': ", ".join(abseil),
        "%{prefix}": prefix,
    })

libraries = repository_rule(implementation = _libraries_impl)

def _torch_impl(ctx):
    # A process can have only one Abseil and one Protocol Buffers, so this is a build for ours.
    prefix = _install(ctx, Label("//bazel:environments/libtorch.txt"))
    for name in ["ATen", "c10", "caffe2", "torch"]:
        ctx.symlink("%s/include/%s" % (prefix, name), "include/" + name)
    ctx.template("BUILD.bazel", Label("//bazel:torch.BUILD"), {"%{prefix}": prefix})

torch = repository_rule(implementation = _torch_impl)

def _ggml_impl(ctx):
    # ggml's CPU libraries need only what comes with g++. The rest of llama.cpp needs MKL and Vulkan.
    prefix = _install(ctx, Label("//bazel:environments/ggml.txt"), ["--no-deps"])
    ctx.symlink(prefix + "/include", "include")
    ctx.template("BUILD.bazel", Label("//bazel:ggml.BUILD"), {"%{prefix}": prefix})

ggml = repository_rule(implementation = _ggml_impl)

def _find_cuda(ctx):
    home = ctx.getenv("CUDA_HOME")
    if home != None:
        return ctx.path(home) if home else None
    nvcc = ctx.which("nvcc")
    return nvcc.realpath.dirname.dirname if nvcc else ctx.path("/usr/local/cuda")

def _cuda_impl(ctx):
    home = _find_cuda(ctx)
    found = home != None and all([
        home.get_child(part).exists
        for part in ["bin/nvcc", "include/cuda_runtime_api.h", "lib64/libcudart_static.a"]
    ])
    if found:
        ctx.symlink(home.get_child("include"), "include")
    ctx.template("BUILD.bazel", Label("//bazel:cuda.BUILD"), {"%{home}": str(home)})
    ctx.file("toolkit.bzl", "CUDA_FOUND = %r\nNVCC = %r\n" % (found, "%s/bin/nvcc" % home))

cuda = repository_rule(implementation = _cuda_impl, configure = True)

# buildifier: disable=unnamed-macro
def spillway_repositories():
    """Declares both for a WORKSPACE, under the names that its repo_mapping gives them, if any."""
    libraries(name = Label("@libraries").repo_name)
    cuda(name = Label("@cuda").repo_name)
