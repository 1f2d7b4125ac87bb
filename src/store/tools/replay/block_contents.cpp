#include "store/tools/replay/block_contents.h"

#include <algorithm>
#include <cstring>

#include "base/size.h"

namespace npukit::store {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::uint64_t kStretchBytes = 256 * kKiB;
// A stretch starts at one of this many words. The table is small enough to stay in the CPU's cache.
constexpr std::uint64_t kStarts = 16384;

// The mapping is one to one, so different ids get different labels.
std::uint64_t scramble(std::uint64_t value) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  value = (value + 1) * kOdd;
  value = (value ^ (value >> 32)) * kOdd;
  return value ^ (value >> 29);
}

}  // namespace

BlockContents::BlockContents(std::uint64_t block_size)
    : block_size_(block_size), noise_(kStarts + std::min(block_size, kStretchBytes) / kWord) {
  for (std::size_t i = 0; i < noise_.size(); ++i) noise_[i] = scramble(scramble(i));
}

std::uint64_t BlockContents::label_of(BlockId id) { return scramble(id); }

std::size_t BlockContents::pieces_per_block() const {
  return block_size_ <= kWord ? 1 : 2 + (block_size_ - kWord - 1) / kStretchBytes;
}

void BlockContents::describe(const std::uint64_t& label, std::span<ConstPiece> pieces) const {
  for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i] = piece(label, i);
}

bool BlockContents::matches(BlockId id, std::span<const std::byte> block) const {
  if (block.size() != block_size_) return false;
  const std::uint64_t label = label_of(id);
  for (std::size_t i = 0; !block.empty(); ++i) {
    const ConstPiece expected = piece(label, i);
    if (std::memcmp(block.data(), expected.data, expected.size) != 0) return false;
    block = block.subspan(expected.size);
  }
  return true;
}

ConstPiece BlockContents::piece(const std::uint64_t& label, std::size_t index) const {
  if (index == 0) return {&label, std::min<std::uint64_t>(block_size_, kWord)};
  const std::uint64_t offset = kWord + (index - 1) * kStretchBytes;
  return {&noise_[scramble(label + index) % kStarts],
          std::min(block_size_ - offset, kStretchBytes)};
}

}  // namespace npukit::store
