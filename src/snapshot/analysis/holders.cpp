#include <fmt/core.h>

#include <algorithm>

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {
namespace {

// Higher is closer to what the user wrote.
enum class Rank { Unwinder, Native, Torch, Package, User, Chosen };

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

Rank rank_of(const Frame& frame, std::string_view own_path) {
  if (!own_path.empty() && contains_any(frame.filename, {own_path})) return Rank::Chosen;
  if (!is_python(frame)) {
    const bool plumbing = frame.name.empty() ||
                          contains_any(frame.name, {"unwind", "CapturedTraceback", "gather",
                                                    "Allocat", "empty_", "c10::", "at::detail"});
    if (plumbing) return Rank::Unwinder;
    return Rank::Native;
  }
  std::string path = "/" + frame.filename;
  std::ranges::replace(path, '\\', '/');
  if (contains_any(path, {"/torch/", "/torch_npu/", "<frozen "})) return Rank::Torch;
  if (contains_any(path, {"/site-packages/", "/dist-packages/"})) return Rank::Package;
  if (contains_any(path, {"/lib/python", "/lib64/python", "/Lib/"})) return Rank::Torch;
  return contains_any(path, {"/torchinductor_", "<string>", "<eval_with_key>"}) ? Rank::Package
                                                                                : Rank::User;
}

std::string pool_label(const Segment& segment) {
  if (segment.is_workspace) return "workspace";
  if (segment.segment_pool_id == PoolId{}) return "default pool";
  return fmt::format("private pool ({}, {})", segment.segment_pool_id[0],
                     segment.segment_pool_id[1]);
}

void add_blocks(Holder& holder, const Block& block) {
  if (block.state == BlockState::Inactive) return;
  holder.bytes += block.size;
  ++holder.blocks;
}

std::vector<Holder> by_segment(const DeviceSnapshot& state, Grouping grouping) {
  std::map<std::string, Holder> groups;
  for (const Segment& segment : state.segments) {
    Holder& holder = groups[grouping == Grouping::Pool ? pool_label(segment)
                                                       : fmt::format("stream {}", segment.stream)];
    holder.reserved_bytes += segment.total_size;
    for (const Block& block : segment.blocks) add_blocks(holder, block);
  }
  std::vector<Holder> list;
  list.reserve(groups.size());
  for (auto& [label, holder] : groups) list.emplace_back(std::move(holder)).label = label;
  return list;
}

std::vector<Holder> by_stack(const DeviceSnapshot& state, const OwnFrames& own) {
  std::map<StackId, Holder> groups;
  for (const Segment& segment : state.segments) {
    for (const Block& block : segment.blocks) {
      if (block.state != BlockState::Inactive) add_blocks(groups[block.frames], block);
    }
  }
  std::vector<Holder> list;
  list.reserve(groups.size());
  for (const auto& [stack, holder] : groups)
    list.push_back({own.text(stack), stack, holder.bytes, holder.blocks});
  return list;
}

std::vector<Holder> by_category(const DeviceSnapshot& state) {
  std::map<std::pair<Category, StackId>, Holder> groups;
  for (const Segment& segment : state.segments) {
    for (const Block& block : segment.blocks) {
      if (block.state != BlockState::Inactive)
        add_blocks(groups[{block.category, block.frames}], block);
    }
  }
  std::vector<Holder> list;
  list.reserve(groups.size());
  for (const auto& [key, holder] : groups)
    list.push_back({std::string(name_of(key.first)), key.second, holder.bytes, holder.blocks});
  return list;
}

std::vector<Holder> largest_first(std::vector<Holder> list) {
  std::ranges::stable_sort(list, std::greater(), &Holder::bytes);
  return list;
}

std::vector<Holder> merge_labels(const std::vector<Holder>& stacks) {
  std::map<std::string_view, std::size_t> places;
  std::vector<Holder> list;
  for (const Holder& holder : stacks) {
    const auto [place, added] = places.try_emplace(holder.label, list.size());
    if (added) list.push_back({holder.label, holder.stack});
    list[place->second].bytes += holder.bytes;
    list[place->second].blocks += holder.blocks;
  }
  return list;
}

}  // namespace

bool is_python(const Frame& frame) {
  return frame.filename.ends_with(".py") || frame.filename.ends_with(".ipynb") ||
         frame.name == "<module>" || (frame.filename.starts_with('<') && frame.line > 0);
}

OwnFrames::OwnFrames(const Stacks& stacks, std::string_view own_path)
    : stacks_(&stacks), chosen_(stacks.size()) {
  std::vector<Rank> ranks;
  ranks.reserve(stacks.frames().size());
  for (const Frame& frame : stacks.frames()) ranks.push_back(rank_of(frame, own_path));
  for (StackId stack = 0; stack < stacks.size(); ++stack) {
    const auto frames = stacks[stack];
    if (!frames.empty())
      chosen_[stack] = *std::ranges::max_element(frames, {}, [&](FrameId id) { return ranks[id]; });
  }
}

std::string OwnFrames::text(StackId stack) const {
  return chosen_[stack] ? stacks_->frames()[*chosen_[stack]].text() : "(no stack recorded)";
}

std::vector<Holder> holders(const DeviceSnapshot& state, Grouping grouping, const OwnFrames& own) {
  if (grouping == Grouping::Stream || grouping == Grouping::Pool)
    return largest_first(by_segment(state, grouping));
  std::vector<Holder> stacks =
      largest_first(grouping == Grouping::Category ? by_category(state) : by_stack(state, own));
  return grouping == Grouping::Stack ? stacks : largest_first(merge_labels(stacks));
}

std::vector<Change> changes(const DeviceSnapshot& before, const OwnFrames& before_frames,
                            const DeviceSnapshot& after, const OwnFrames& after_frames,
                            Grouping grouping) {
  // Stack numbers belong to one file, so the two meet by their text.
  std::map<std::string, Change> groups;
  const auto change_of = [&](const Holder& holder, const OwnFrames& own) -> Change& {
    const std::string callstack = own.stacks().callstack(holder.stack);
    return groups
        .try_emplace(grouping == Grouping::Stack ? callstack : holder.label,
                     Change{holder.label, callstack})
        .first->second;
  };
  for (const Holder& holder : holders(after, grouping, after_frames)) {
    Change& change = change_of(holder, after_frames);
    change.after_bytes += holder.bytes;
    change.after_blocks += holder.blocks;
  }
  for (const Holder& holder : holders(before, grouping, before_frames)) {
    Change& change = change_of(holder, before_frames);
    change.before_bytes += holder.bytes;
    change.before_blocks += holder.blocks;
  }
  std::vector<Change> list;
  for (auto& [key, change] : groups) {
    if (change.before_bytes != change.after_bytes) list.push_back(std::move(change));
  }
  std::ranges::stable_sort(list, std::greater(), [](const Change& c) {
    return std::abs(c.after_bytes - c.before_bytes);
  });
  return list;
}

}  // namespace npukit::snapshot
