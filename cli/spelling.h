// How the command spells the library's options.

#ifndef SPILLWAY_CLI_SPELLING_H_
#define SPILLWAY_CLI_SPELLING_H_

#include <string>

#include "absl/strings/str_replace.h"
#include "base/option_error.h"

namespace spillway::cli {

// "--host-budget".
inline std::string FlagOf(Option option) {
  std::string name = absl::StrReplaceAll(OptionName(option), {{"_", "-"}});
  // These flags take one item each time that they are given, and so are singular.
  if (option == Option::kDims || option == Option::kShapes || option == Option::kLinks ||
      option == Option::kTensors) {
    name.pop_back();
  }
  return "--" + name;
}

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_SPELLING_H_
