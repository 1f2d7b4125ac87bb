#include "store/paged_layout.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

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

}  // namespace

Result<PagedBuffer> PagedBuffer::describe(std::span<const PagedLayer> layers, Memory memory,
                                          std::shared_ptr<const void> owner) {
  if (layers.empty()) return fail(ErrorCode::InvalidArgument, "a paged buffer needs a layer");
  PagedLayout layout{.memory = memory, .owner = std::move(owner)};
  for (std::size_t i = 0; i < layers.size(); ++i) NPUKIT_TRY(append_layer(layout, layers[i], i));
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
  std::unordered_map<const PagedLayout*, std::vector<bool>> targets;
  for (const auto& [buffer, id] : blocks) {
    NPUKIT_TRY(check_id(buffer, id));
    if (direction == Direction::ToPool) continue;
    const PagedLayout& layout = PagedLayout::of(buffer);
    NPUKIT_TRY(layout.is_writable);
    // Threads share a copy, so such a block could end as a mix of both values.
    auto is_target = targets.try_emplace(&layout, layout.blocks).first->second[id];
    if (is_target)
      return fail(ErrorCode::InvalidArgument, "block {} is the target of two keys", id);
    is_target = true;
  }
  return {};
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
