// Writes a GGUF file for Llama with random weights, so that nothing needs downloading.

#ifndef SPILLWAY_EXAMPLES_GGML_SEEDED_LLAMA_H_
#define SPILLWAY_EXAMPLES_GGML_SEEDED_LLAMA_H_

#include <ggml.h>

#include <cstdint>
#include <string>

#include "examples/ggml/llama.h"

namespace spillway_ggml {

// The matrices have the given type, and lie at GGUF's usual alignment of 32 bytes. Only one row is
// in memory at a time. Throws if the file cannot be written.
void WriteSeededLlama(const std::string& path, const LlamaShape& shape, ggml_type type,
                      uint32_t seed);

}  // namespace spillway_ggml

#endif  // SPILLWAY_EXAMPLES_GGML_SEEDED_LLAMA_H_
