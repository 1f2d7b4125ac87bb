#include "snapshot/allocator_rules.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

namespace npukit::snapshot {
namespace {

constexpr std::int64_t kNpuPadding = 32;

}  // namespace

SegmentType type_named(std::string_view name, const Segment& segment) {
  if (name == "small") return SegmentType::Small;
  if (name == "large") return SegmentType::Large;
  return likely_type(segment.total_size, segment.is_expandable);
}

void append_block(Segment& segment, Block block) {
  if (block.address < 0) {
    block.address = segment.blocks.empty()
                        ? segment.address
                        : segment.blocks.back().address + segment.blocks.back().size;
  }
  block.segment_ptr = segment.address;
  if (block.state == BlockState::ActiveAllocated) segment.allocated_size += block.size;
  if (block.state != BlockState::Inactive) {
    segment.active_size += block.size;
    segment.requested_size += block.requested_size;
  }
  segment.blocks.push_back(block);
}

Rounding::Rounding(const Snapshot& file) {
  bool cuda_signs = false;
  bool padded = false;
  bool unpadded = false;
  for (const DeviceSnapshot& device : file.devices) {
    if (!device.trace_entries.empty()) {
      const TraceEntry& last = device.trace_entries.back();
      cuda_signs |= last.time_us >= 0 || (last.action != Action::Snapshot && last.stream == 0);
    }
    for (const Segment& segment : device.segments) {
      cuda_signs |= segment.stream == 0;
      for (const Block& block : segment.blocks) {
        if (block.state == BlockState::Inactive) continue;
        const std::int64_t plain = round_to(block.requested_size, kGranule);
        if (plain >= block.requested_size + kNpuPadding) continue;  // Either rule gives this size.
        padded |= block.size == plain + kGranule;
        unpadded |= block.size == plain;
      }
    }
  }
  const Dict settings = Dict::parse(file.allocator_settings, nullptr, false);
  cuda_signs |= settings.contains("PYTORCH_CUDA_ALLOC_CONF");
  from_npu_ = !cuda_signs || (padded && !unpadded && !settings.is_object());
  if (from_npu_ && !unpadded) padding_ = kNpuPadding;

  if (!settings.contains("roundup_power2_divisions")) return;
  const Dict& divisions = settings["roundup_power2_divisions"];
  for (std::size_t i = 0; i < divisions_.size(); ++i) {
    const auto found = divisions.find(std::to_string(1 << i));
    if (found != divisions.end() && found->is_number_integer())
      divisions_[i] = found->get<std::int64_t>();
  }
}

std::int64_t Rounding::block_size(std::int64_t requested) const {
  const std::int64_t size = std::max(requested + padding_, kGranule);
  const auto floor = std::bit_floor(static_cast<std::uint64_t>(size));
  const std::int64_t divisions =
      divisions_[static_cast<std::size_t>(std::clamp(std::countr_zero(floor) - 20, 0, 15))];
  const bool divided = divisions > 1 && (size - 1) / kGranule >= divisions;
  return round_to(size, divided ? static_cast<std::int64_t>(floor) / divisions : kGranule);
}

}  // namespace npukit::snapshot
