// Cards and links that can be named instead of described. Nothing here was measured by this
// project: docs/hardware.md says where each figure comes from.
//
//   const Hardware hardware = HardwareOf(*FindCard("l4"));
//   const Hardware in_an_older_machine = WithLink(hardware, *FindLink("pcie3"));

#ifndef SPILLWAY_PROTO_PRESETS_H_
#define SPILLWAY_PROTO_PRESETS_H_

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "proto/hardware.h"

namespace spillway {

struct LinkPreset {
  std::string_view name;
  double peak_bytes_per_s = 0;  // Each way, by the link's specification.
  // What long copies of pinned memory are taken to sustain: for PCIe, four fifths of the peak.
  double h2d_bytes_per_s = 0;
  double d2h_bytes_per_s = 0;
  std::string_view source;  // Of the peak.
};

// The size and the first two rates are the vendor's peaks.
struct CardPreset {
  std::string_view name;
  std::string_view link;
  Bytes memory_bytes = 0;
  double flops_per_s = 0;  // Dense 16-bit matrix arithmetic, accumulated in 32 bits.
  double memory_bytes_per_s = 0;
  // About 45% of the memory rate: a move reads and writes each byte, at nine tenths of the peak.
  double move_bytes_per_s = 0;
  std::string_view source;

  // The rest is left to the driver, error correction and libraries' own buffers.
  constexpr Bytes usable_bytes() const { return AlignDown(memory_bytes / 10 * 9); }
};

namespace preset_sources {
inline constexpr std::string_view kPcie = "https://hpc-notes.pages.dev/reference/pcie";
inline constexpr std::string_view kNvlink = "https://glennklockwood.com/garden/NVLink";
inline constexpr std::string_view kMlEngineering =
    "https://github.com/stas00/ml-engineering, compute/accelerator/README.md";
inline constexpr std::string_view kGpuSpecs =
    "https://github.com/winston-zhang-orz/gpu-specs, specs.md";
}  // namespace preset_sources

inline constexpr auto kLinkPresets = std::to_array<LinkPreset>({
    {"pcie3", 15.7e9, 12.5e9, 12.5e9, preset_sources::kPcie},
    {"pcie4", 31.5e9, 25e9, 25e9, preset_sources::kPcie},
    {"pcie5", 63e9, 50e9, 50e9, preset_sources::kPcie},
    {"c2c", 450e9, 350e9, 300e9, preset_sources::kNvlink},
});

// The first is the default.
inline constexpr auto kCardPresets = std::to_array<CardPreset>({
    {"h100", "pcie5", 80 * kGiB, 989e12, 3.35e12, 1.5e12, preset_sources::kMlEngineering},
    {"h200", "pcie5", 141 * kGiB, 989e12, 4.8e12, 2.16e12, preset_sources::kMlEngineering},
    {"gh200", "c2c", 96 * kGiB, 989e12, 4e12, 1.5e12, preset_sources::kMlEngineering},
    {"b200", "pcie5", 192 * kGiB, 2250e12, 8e12, 3.6e12, preset_sources::kMlEngineering},
    {"a100", "pcie4", 40 * kGiB, 312e12, 1555e9, 700e9, preset_sources::kGpuSpecs},
    {"a100-80gb", "pcie4", 80 * kGiB, 312e12, 2039e9, 918e9, preset_sources::kGpuSpecs},
    {"l40s", "pcie4", 48 * kGiB, 362e12, 864e9, 389e9, preset_sources::kGpuSpecs},
    {"a10", "pcie4", 24 * kGiB, 125e12, 600e9, 270e9, preset_sources::kGpuSpecs},
    {"l4", "pcie4", 24 * kGiB, 121e12, 300e9, 135e9, preset_sources::kGpuSpecs},
    {"v100", "pcie3", 32 * kGiB, 112e12, 900e9, 405e9, preset_sources::kGpuSpecs},
    {"t4", "pcie3", 16 * kGiB, 65e12, 300e9, 135e9, preset_sources::kGpuSpecs},
    {"rtx5090", "pcie5", 32 * kGiB, 209.6e12, 1792e9, 806e9,
     "https://www.spheron.network/blog/nvidia-rtx-5090-specs/"},
    {"rtx4090", "pcie4", 24 * kGiB, 165.15e12, 1008e9, 454e9,
     "https://waredb.com/processor/nvidia-geforce-rtx-4090"},
    {"rtx3090", "pcie4", 24 * kGiB, 71e12, 936e9, 421e9,
     "https://holynerdvana.blogspot.com/2022/10/nvidia-geforce-rtx-3090-specifications.html"},
});

// In any letter case, or null.
inline const LinkPreset* FindLink(std::string_view name) {
  for (const LinkPreset& link : kLinkPresets) {
    if (absl::EqualsIgnoreCase(link.name, name)) return &link;
  }
  return nullptr;
}

// By its own name or that of a preset, such as "l4" or "l4-pcie4", in any letter case; or null.
inline const CardPreset* FindCard(std::string_view name) {
  const size_t dash = name.rfind('-');
  if (dash != std::string_view::npos && FindLink(name.substr(dash + 1)) != nullptr) {
    name = name.substr(0, dash);
  }
  for (const CardPreset& card : kCardPresets) {
    if (absl::EqualsIgnoreCase(card.name, name)) return &card;
  }
  return nullptr;
}

inline Hardware WithLink(Hardware hardware, const LinkPreset& link) {
  hardware.h2d_bytes_per_s = link.h2d_bytes_per_s;
  hardware.d2h_bytes_per_s = link.d2h_bytes_per_s;
  return hardware;
}

// The card on its own link, named like "l4-pcie4".
inline Hardware HardwareOf(const CardPreset& card) {
  return WithLink({.name = absl::StrCat(card.name, "-", card.link),
                   .move_bytes_per_s = card.move_bytes_per_s,
                   .flops_per_s = card.flops_per_s,
                   .memory_bytes_per_s = card.memory_bytes_per_s},
                  *FindLink(card.link));
}

// The first is the default.
inline std::vector<Hardware> HardwarePresets() {
  std::vector<Hardware> presets;
  presets.reserve(kCardPresets.size() + 1);
  for (const CardPreset& card : kCardPresets) presets.push_back(HardwareOf(card));
  // The link of the G10 benchmark cases. It is somewhat faster than a real PCIe 3.
  Hardware& g10 = presets.emplace_back(HardwareOf(*FindCard("a100")));
  g10.name = "a100-pcie3";
  g10.h2d_bytes_per_s = g10.d2h_bytes_per_s = 16.916e9;
  return presets;
}

}  // namespace spillway

#endif  // SPILLWAY_PROTO_PRESETS_H_
