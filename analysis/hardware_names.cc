#include "analysis/hardware_names.h"

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/size.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "proto/hardware.h"
#include "proto/io.h"
#include "proto/presets.h"

namespace spillway {
namespace {

absl::StatusOr<LinkPreset> ParseLink(std::string_view text) {
  if (const LinkPreset* link = FindLink(text)) return *link;
  if (absl::EndsWithIgnoreCase(text, "/s")) {
    const std::string_view size = text.substr(0, text.size() - 2);
    // Sizes ignore letter case, but on a link "Gb" means bits.
    const bool bits = size.ends_with('b') && absl::AsciiStrToLower(size) != size;
    const absl::StatusOr<Bytes> rate = ParseSize(size, std::nullopt);
    if (rate.ok() && *rate > 0 && !bits) {
      return LinkPreset{.h2d_bytes_per_s = static_cast<double>(*rate),
                        .d2h_bytes_per_s = static_cast<double>(*rate)};
    }
  }
  const auto name = [](std::string* names, const LinkPreset& link) { *names += link.name; };
  return absl::InvalidArgumentError(
      absl::StrCat("the link '", Printable(text), "' is neither a rate in bytes, such as 12GB/s,",
                   " nor one of ", absl::StrJoin(kLinkPresets, ", ", name)));
}

}  // namespace

std::string PresetNames() {
  return absl::StrJoin(HardwarePresets(), ", ",
                       [](std::string* names, const Hardware& preset) { *names += preset.name; });
}

absl::StatusOr<Hardware> FindHardware(const std::string& preset_or_path) {
  for (const Hardware& preset : HardwarePresets()) {
    if (absl::EqualsIgnoreCase(preset.name, preset_or_path)) return preset;
  }
  if (std::error_code error; std::filesystem::is_regular_file(preset_or_path, error)) {
    return ReadHardware(preset_or_path);
  }
  size_t link_at = preset_or_path.rfind('@');
  if (const CardPreset* card = FindCard(preset_or_path)) {
    if (preset_or_path.size() == card->name.size()) return HardwareOf(*card);
    link_at = card->name.size();  // "l4-pcie3" is "l4@pcie3".
  }
  if (link_at == std::string::npos) {
    if (std::error_code error; std::filesystem::exists(preset_or_path, error)) {
      return ReadHardware(preset_or_path);
    }
    return InvalidOption(Option::kHardware, "'", Printable(preset_or_path),
                         "' is neither a file nor a preset (", PresetNames(), ")");
  }
  SPILLWAY_ASSIGN_OR_RETURN(Hardware base, FindHardware(preset_or_path.substr(0, link_at)));
  return ForOption(Option::kHardware,
                   OverLink(std::move(base), preset_or_path.substr(link_at + 1)));
}

absl::StatusOr<Hardware> OverLink(Hardware hardware, std::string_view link) {
  SPILLWAY_ASSIGN_OR_RETURN(const LinkPreset rates, ParseLink(link));
  if (const CardPreset* card = FindCard(hardware.name)) hardware.name = card->name;
  absl::StrAppend(&hardware.name, "@", link);
  return WithLink(hardware, rates);
}

}  // namespace spillway
