// Describe, as python/spillway/torch/_traits.py calls it.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "pytorch/traits/traits.h"

namespace spillway::pytorch {

struct BoundSchema {  // NOLINT(misc-use-internal-linkage): it is in an exported signature.
  const char* space;
  const char* name;
  const char* const* argument_names;
  const uint8_t* argument_facts;
  size_t argument_count;
  uint32_t facts;
};

// Each of `roles` has room for every argument. The second of each pair is the variant's.
struct BoundDescription {  // NOLINT(misc-use-internal-linkage): it is in an exported signature.
  uint8_t* roles[2];
  uint32_t bits[2];
  int32_t flag_position;  // Negative without a variant.
  bool flag_value;
};

extern "C" [[gnu::visibility("default")]] void spillway_pytorch_describe(const BoundSchema* given,
                                                                         BoundDescription* bound) {
  Schema schema = {.space = given->space, .name = given->name, .facts = given->facts};
  for (size_t position = 0; position < given->argument_count; ++position) {
    schema.arguments.push_back({given->argument_names[position], given->argument_facts[position]});
  }
  const Description description = Describe(schema);
  std::ranges::copy(description.usual.roles, bound->roles[0]);
  bound->bits[0] = description.usual.bits;
  bound->flag_position = -1;
  if (!description.variant) return;
  std::ranges::copy(description.variant->traits.roles, bound->roles[1]);
  bound->bits[1] = description.variant->traits.bits;
  bound->flag_position = static_cast<int32_t>(description.variant->flag_position);
  bound->flag_value = description.variant->flag_value;
}

}  // namespace spillway::pytorch
