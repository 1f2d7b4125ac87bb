#include "store/paged_layout.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace npukit {
namespace {

using store::PagedLayout;

// No address space is larger, and sums of such spans cannot overflow.
constexpr double kMaxLayerSpan = 0x1p56;

// It is sure of a yes: each axis then steps over all that the smaller ones cover.
bool is_free_of_overlap(std::vector<Axis> axes) {
  std::erase_if(axes, [](const Axis& axis) { return axis.length <= 1; });
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.stride); });
  std::int64_t covered = 1;
  for (const Axis& axis : axes) {
    if (std::abs(axis.stride) < covered) return false;
    covered += (axis.length - 1) * std::abs(axis.stride);
  }
  return true;
}

void append_runs(PagedLayout& layout, PagedLayout::Run run, std::span<const Axis> axes) {
  if (axes.empty()) {
    layout.runs.push_back(run);
    return;
  }
  for (std::int64_t i = 0; i < axes.front().length; ++i) {
    append_runs(layout, {run.data + i * axes.front().stride, run.size, run.step}, axes.subspan(1));
  }
}

Status check_shape(const PagedLayer& layer, std::size_t index, BlockId blocks) {
  if (layer.axes.empty()) {
    return fail(ErrorCode::InvalidArgument, "layer {} has no axis for the blocks", index);
  }
  if (index > 0 && layer.axes.front().length != blocks) {
    return fail(ErrorCode::InvalidArgument,
                "layer {} has {} blocks, but layer 0 has {}: the first axis must be the block",
                index, layer.axes.front().length, blocks);
  }
  double span = 0;
  for (const Axis& axis : layer.axes) {
    if (axis.length <= 0) {
      return fail(ErrorCode::InvalidArgument, "layer {} is empty: it has an axis of length {}",
                  index, axis.length);
    }
    span += static_cast<double>(axis.length - 1) * std::abs(static_cast<double>(axis.stride));
  }
  if (span > kMaxLayerSpan) {
    return fail(ErrorCode::InvalidArgument, "layer {} spans more than any memory", index);
  }
  if (layer.data != nullptr) return {};
  return fail(ErrorCode::InvalidArgument, "layer {} has a null address", index);
}

Status append_layer(PagedLayout& layout, const PagedLayer& layer, std::size_t index) {
  NPUKIT_TRY(check_shape(layer, index, layout.blocks));
  layout.blocks = layer.axes.front().length;

  // The innermost axes that lie back to back make one run.
  std::span<const Axis> axes = std::span(layer.axes).subspan(1);
  std::int64_t run_size = 1;
  while (!axes.empty() && (axes.back().length == 1 || axes.back().stride == run_size)) {
    run_size *= axes.back().length;
    axes = axes.first(axes.size() - 1);
  }
  double runs = 1;
  for (const Axis& axis : axes) runs *= static_cast<double>(axis.length);
  if (runs + static_cast<double>(layout.runs.size()) > kMaxRunsPerBlock) {
    return fail(ErrorCode::InvalidArgument,
                "with the {} runs of layer {}, a block lies in more than {} separate runs: make "
                "the blocks contiguous, or order the axes as they lie in memory",
                runs, index, kMaxRunsPerBlock);
  }
  const auto size = static_cast<std::size_t>(run_size);
  append_runs(layout, {static_cast<std::byte*>(layer.data), size, layer.axes.front().stride}, axes);
  layout.starts.push_back(
      {layout.runs.size(), layout.starts.back().offset + size * static_cast<std::size_t>(runs)});

  if (layout.is_writable && (layer.is_read_only || !is_free_of_overlap(layer.axes))) {
    layout.is_writable =
        fail(ErrorCode::InvalidArgument, "cannot read into layer {}, {}", index,
             layer.is_read_only ? "which is read-only" : "whose strides make its elements overlap");
  }
  return {};
}

// A range of addresses, and the index of what lies there.
struct Extent {
  std::int64_t begin;
  std::int64_t end;
  std::size_t owner;
};

Extent extent_of(const PagedLayout::Run& run, BlockId id, std::size_t owner) {
  const std::int64_t begin = reinterpret_cast<std::intptr_t>(run.data) + id * run.step;
  return {begin, begin + static_cast<std::int64_t>(run.size), owner};
}

// Gives the owners of two extents that share a byte, in order.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::vector<Extent> extents) {
  std::ranges::sort(extents, {}, &Extent::begin);
  const auto at = std::ranges::adjacent_find(
      extents, [](const Extent& one, const Extent& next) { return next.begin < one.end; });
  if (at == extents.end()) return std::nullopt;
  return std::pair(std::min(at[0].owner, at[1].owner), std::max(at[0].owner, at[1].owner));
}

// Tells whether only blocks with the same id can overlap, and then do so for every id. It is sure
// of a yes: runs whose blocks interleave then have one step, and lie within one step together.
bool have_separate_ids(std::span<const PagedLayout* const> layouts) {
  struct Reach {
    std::int64_t begin;  // These two cover all blocks.
    std::int64_t end;
    Extent first;
    std::int64_t step;
  };
  std::vector<Reach> reaches;
  for (const PagedLayout* layout : layouts) {
    for (const PagedLayout::Run& run : layout->runs) {
      const Extent first = extent_of(run, 0, 0);
      const Extent last = extent_of(run, layout->blocks - 1, 0);
      reaches.push_back(
          {std::min(first.begin, last.begin), std::max(first.end, last.end), first, run.step});
    }
  }
  std::ranges::sort(reaches, {}, &Reach::begin);
  Reach joined = reaches.front();
  for (const Reach& reach : reaches) {
    if (reach.begin >= joined.end) joined = reach;
    joined.end = std::max(joined.end, reach.end);
    joined.first.begin = std::min(joined.first.begin, reach.first.begin);
    joined.first.end = std::max(joined.first.end, reach.first.end);
    if (reach.step != joined.step || joined.first.end - joined.first.begin > std::abs(joined.step))
      return false;
  }
  return true;
}

Status check_layers_are_separate(const PagedLayout& layout) {
  std::vector<Extent> extents;
  for (std::size_t layer = 0; layer < layout.all_layers().count; ++layer) {
    for (const auto& run : layout.runs_of({layer, 1})) extents.push_back(extent_of(run, 0, layer));
  }
  const auto layers = find_overlap(std::move(extents));
  if (!layers) return {};
  return fail(ErrorCode::InvalidArgument, "cannot read into layer {}, which overlaps layer {}",
              layers->second, layers->first);
}

struct Target {
  BlockId id;
  const PagedLayout* layout;
};

Status check_every_run(std::span<const Target> targets) {
  std::vector<Extent> extents;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    for (const auto& run : targets[i].layout->runs)
      extents.push_back(extent_of(run, targets[i].id, i));
  }
  const auto found = find_overlap(std::move(extents));
  if (!found) return {};
  const Target& one = targets[found->first];
  const Target& other = targets[found->second];
  if (one.id == other.id && one.layout == other.layout) {
    return fail(ErrorCode::InvalidArgument, "block {} {}", one.id,
                &one == &other ? "has layers that overlap" : "is the target of two keys");
  }
  return fail(ErrorCode::InvalidArgument,
              "cannot read into both block {} and block {}{}, which overlap in memory", one.id,
              other.id, one.layout == other.layout ? "" : " of another buffer");
}

// Threads share a copy, so bytes that two keys load could end as a mix of both values. Sorting all
// of a call's runs would slow it, and engines' layouts need no more than a look at equal ids.
Status check_targets(std::vector<Target> targets) {
  if (targets.empty()) return {};
  std::vector<const PagedLayout*> layouts(targets.size());
  std::ranges::transform(targets, layouts.begin(), &Target::layout);
  std::ranges::sort(layouts);
  layouts.erase(std::unique(layouts.begin(), layouts.end()), layouts.end());
  if (!(layouts.size() == 1 ? layouts.front()->has_separate_blocks : have_separate_ids(layouts))) {
    return check_every_run(targets);
  }
  std::ranges::sort(targets, {}, [](const Target& one) { return std::tuple(one.id, one.layout); });
  std::span<const Target> checked;
  for (auto first = targets.begin(); first != targets.end();) {
    const auto last = std::ranges::upper_bound(first, targets.end(), first->id, {}, &Target::id);
    const std::span<const Target> same_id(first, last);
    first = last;
    if (same_id.size() == 1 ||
        std::ranges::equal(same_id, checked, {}, &Target::layout, &Target::layout)) {
      continue;
    }
    NPUKIT_TRY(check_every_run(same_id));
    checked = same_id;
  }
  return {};
}

}  // namespace

Result<PagedBuffer> PagedBuffer::describe(std::span<const PagedLayer> layers, Memory memory,
                                          std::shared_ptr<const void> owner) {
  if (layers.empty()) return fail(ErrorCode::InvalidArgument, "a paged buffer needs a layer");
  PagedLayout layout{.memory = memory, .owner = std::move(owner)};
  for (std::size_t i = 0; i < layers.size(); ++i) NPUKIT_TRY(append_layer(layout, layers[i], i));
  if (layout.is_writable) layout.is_writable = check_layers_are_separate(layout);
  const PagedLayout* const only = &layout;
  layout.has_separate_blocks = have_separate_ids({&only, 1});
  return PagedBuffer(std::make_shared<const PagedLayout>(std::move(layout)));
}

std::size_t PagedBuffer::num_layers() const { return layout_->all_layers().count; }
BlockId PagedBuffer::num_blocks() const { return layout_->blocks; }
std::uint64_t PagedBuffer::block_bytes() const { return layout_->starts.back().offset; }

std::vector<Block> store::blocks_of(const PagedBuffer& buffer, std::span<const BlockId> ids) {
  std::vector<Block> blocks;
  blocks.reserve(ids.size());
  for (const BlockId id : ids) blocks.push_back({buffer, id});
  return blocks;
}

Status store::check_blocks(std::size_t keys, std::span<const Block> blocks, Direction direction) {
  if (keys != blocks.size()) {
    return fail(ErrorCode::InvalidArgument, "got {} keys but {} block ids", keys, blocks.size());
  }
  std::vector<Target> targets;
  for (const auto& [buffer, id] : blocks) {
    NPUKIT_TRY(check_id(buffer, id));
    if (direction == Direction::ToPool) continue;
    const PagedLayout& layout = PagedLayout::of(buffer);
    NPUKIT_TRY(layout.is_writable);
    targets.push_back({id, &layout});
  }
  return check_targets(std::move(targets));
}

Status store::check_id(const PagedBuffer& buffer, BlockId id) {
  if (id >= 0 && id < buffer.num_blocks()) return {};
  return fail(ErrorCode::InvalidArgument,
              "block id {} is out of range: the buffer has blocks 0 to {}", id,
              buffer.num_blocks() - 1);
}

Status store::check_layers(const PagedBuffer& buffer, LayerRange layers) {
  const std::size_t count = buffer.num_layers();
  if (layers.first < count && layers.count <= count - layers.first) return {};
  return fail(ErrorCode::InvalidArgument, "layer {} is out of range: the buffer has layers 0 to {}",
              std::max(layers.first, count), count - 1);
}

}  // namespace npukit
