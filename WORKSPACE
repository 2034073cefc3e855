workspace(name = "spillway")

load("//bazel:repositories.bzl", "ggml", "spillway_repositories", "torch")

spillway_repositories()

# Only for the tests of pytorch/.
torch(name = "torch")

# Only for examples/ggml/, its test and its benchmark.
ggml(name = "ggml")

# Bazel's built-in repositories load these, and would download them.
[
    local_repository(
        name = name,
        path = "bazel/stubs",
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]
