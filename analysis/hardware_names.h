// Hardware as people name it: "l4", "here.json", "l4@pcie3" or "here.json@12GB/s".

#ifndef SPILLWAY_ANALYSIS_HARDWARE_NAMES_H_
#define SPILLWAY_ANALYSIS_HARDWARE_NAMES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/hardware.h"

namespace spillway {

// The preset of that name, or else the contents of that file. Either may be followed by "@" and
// another link.
absl::StatusOr<Hardware> FindHardware(const std::string& preset_or_path);

// The same machine behind another link: a preset such as "pcie3", or a rate such as "12GB/s".
absl::StatusOr<Hardware> OverLink(Hardware hardware, std::string_view link);

// "h100-pcie5, a100-pcie3, ...".
std::string PresetNames();

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_HARDWARE_NAMES_H_
