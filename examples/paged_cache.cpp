// Saves two blocks of a paged cache in the background, and loads them elsewhere, layer by layer.
#include <algorithm>
#include <array>
#include <iostream>

#include "npukit/paged.h"

int main() {
  constexpr std::size_t kBlocks = 8;
  using Block = std::array<float, 256>;
  std::vector<std::array<Block, kBlocks>> cache(4);
  std::vector<npukit::PagedLayer> layers;
  for (auto& layer : cache) {
    layer[3].fill(1);
    layers.push_back(npukit::PagedLayer::dense(layer.data(), kBlocks, sizeof(Block)));
  }
  const auto buffer = npukit::PagedBuffer::describe(layers);
  auto store = npukit::Store::open({.size = 1 << 20, .private_pool = true});
  if (!buffer || !store) {
    std::cerr << (buffer ? store.error() : buffer.error()).message << '\n';
    return 1;
  }

  const auto all_succeeded = [](const auto& results) {
    return std::ranges::all_of(results, [](const auto& result) { return result.has_value(); });
  };
  auto saved = store->put_blocks_async({"block-a", "block-b"}, *buffer, {2, 3});
  if (!all_succeeded(saved.get())) return 1;

  std::vector<npukit::Lease> leases;
  for (const auto& lease :
       store->lease_batch(std::array<std::string_view, 2>{"block-a", "block-b"})) {
    if (!lease) return 1;
    leases.push_back(*lease);
  }
  const std::array<npukit::BlockId, 2> targets = {6, 7};
  for (std::size_t layer = 0; layer < cache.size(); ++layer) {
    if (!all_succeeded(store->read_blocks(leases, *buffer, targets, {layer}))) return 1;
    if (cache[layer][7] != cache[layer][3]) return 1;
  }
  std::cout << "2 blocks of " << buffer->block_bytes() << " bytes were loaded\n";
}
