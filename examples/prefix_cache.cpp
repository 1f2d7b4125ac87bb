// Stores a two-layer block, and reads back the stored prefix of a request.
#include <array>
#include <iostream>

#include "npukit/store.h"

int main() {
  auto store = npukit::Store::open({.size = 1 << 20, .private_pool = true});
  if (!store) {
    std::cerr << store.error().message << '\n';
    return 1;
  }

  const std::array<float, 2> layer0 = {1, 2};
  const std::array<float, 2> layer1 = {3, 4};
  const std::array<npukit::ConstPiece, 2> layers = {
      {{layer0.data(), sizeof layer0}, {layer1.data(), sizeof layer1}}};
  if (const auto status = store->put({"block-0", layers}); !status) {
    std::cerr << status.error().message << '\n';
    return 1;
  }

  const std::array<std::string_view, 2> request = {"block-0", "block-1"};
  std::cout << store->longest_prefix(request).value_or(0) << " of 2 blocks are stored\n";

  std::array<float, 4> block{};
  const npukit::Piece whole{block.data(), sizeof block};
  const bool hit = store->get({"block-0", {&whole, 1}}).has_value();
  return hit && block == std::array<float, 4>{1, 2, 3, 4} ? 0 : 1;
}
