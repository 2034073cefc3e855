cc_library(
    name = "ggml",
    hdrs = glob(["include/gg*.h"]),
    includes = ["include"],
    linkopts = [
        "%{prefix}/lib/libggml-cpu.so",
        "%{prefix}/lib/libggml-base.so",
        "-Wl,-rpath,%{prefix}/lib",
    ],
    visibility = ["//visibility:public"],
)
