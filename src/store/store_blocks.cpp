// These are the calls of Store that take blocks of a PagedBuffer.
#include "store/core/full_key.h"
#include "store/core/indices.h"
#include "store/core/key.h"
#include "store/paged_layout.h"

namespace npukit {
namespace {

using store::Direction;

template <typename Item, typename AnyPiece, typename Call>
std::vector<Status> copy_blocks(store::Keys keys, std::span<const Block> blocks,
                                Direction direction, Call call) {
  const Status checked = store::check_blocks(keys.size(), blocks, direction);
  if (!checked) return std::vector(std::max(keys.size(), blocks.size()), checked);
  const store::BlockPieces<AnyPiece> pieces(blocks);
  std::vector<Item> items(keys.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    items[i] = {keys[i], pieces[i], store::PagedLayout::of(blocks[i].buffer).memory};
  }
  return call(items);
}

template <typename Item, typename AnyPiece, typename Handle, typename Call>
std::vector<Status> copy_layers(std::span<const Handle> handles, const PagedBuffer& buffer,
                                std::span<const BlockId> ids, LayerRange layers,
                                Direction direction, Call call) {
  const std::vector<Block> blocks = store::blocks_of(buffer, ids);
  const Status checked = store::check_layers(buffer, layers).and_then([&] {
    return store::check_blocks(handles.size(), blocks, direction);
  });
  std::vector<Status> results(std::max(handles.size(), ids.size()), checked);
  if (!checked) return results;

  const store::PagedLayout& layout = store::PagedLayout::of(buffer);
  const store::BlockPieces<AnyPiece> pieces(blocks, layers);
  std::vector<Item> items;
  const auto fitting = store::indices_where(handles.size(), [&](std::uint32_t i) {
    if (handles[i].size() == buffer.block_bytes()) {
      items.push_back({handles[i], layout.starts[layers.first].offset, pieces[i], layout.memory});
    } else {
      results[i] = store::size_mismatch(handles[i].size(), buffer.block_bytes());
    }
    return results[i].has_value();
  });
  store::scatter(call(items), fitting, std::span(results));
  return results;
}

// The thread has a handle of its own, since the caller's may be moved or destroyed.
template <typename Call>
Store::Pending on_own_thread(Store& store, std::size_t count, Call call) {
  return std::async(std::launch::async,
                    [count, call = std::move(call),
                     handle = store.in_namespace(store.namespace_name())]() mutable {
                      Result<Store> own = std::move(handle);
                      return own ? call(*own) : std::vector<Status>(count, Failure(own.error()));
                    });
}

std::vector<std::string_view> key_views(const std::vector<std::string>& keys) {
  return {keys.begin(), keys.end()};
}

}  // namespace

std::vector<Status> Store::put_blocks(store::Keys keys, const PagedBuffer& buffer,
                                      std::span<const BlockId> ids, const Placement& placement) {
  return put_blocks(keys, store::blocks_of(buffer, ids), placement);
}

std::vector<Status> Store::put_blocks(store::Keys keys, std::span<const Block> blocks,
                                      const Placement& placement) {
  return copy_blocks<PutItem, ConstPiece>(keys, blocks, Direction::ToPool, [&](const auto& items) {
    return put_batch_to(items, placement);
  });
}

std::vector<Status> Store::get_blocks(store::Keys keys, const PagedBuffer& buffer,
                                      std::span<const BlockId> ids) {
  return get_blocks(keys, store::blocks_of(buffer, ids));
}

std::vector<Status> Store::get_blocks(store::Keys keys, std::span<const Block> blocks) {
  return copy_blocks<GetItem, Piece>(keys, blocks, Direction::FromPool,
                                     [&](const auto& items) { return get_batch(items); });
}

std::vector<Status> Store::write_blocks(std::span<const Draft> drafts, const PagedBuffer& buffer,
                                        std::span<const BlockId> ids, LayerRange layers) {
  return copy_layers<WriteItem, ConstPiece>(drafts, buffer, ids, layers, Direction::ToPool,
                                            [&](const auto& items) { return write_batch(items); });
}

std::vector<Status> Store::read_blocks(std::span<const Lease> leases, const PagedBuffer& buffer,
                                       std::span<const BlockId> ids, LayerRange layers) {
  return copy_layers<ReadItem, Piece>(leases, buffer, ids, layers, Direction::FromPool,
                                      [&](const auto& items) { return read_batch(items); });
}

Store::Pending Store::put_blocks_async(std::vector<std::string> keys, const PagedBuffer& buffer,
                                       std::vector<BlockId> ids, Placement placement) {
  const std::size_t count = keys.size();
  return on_own_thread(
      *this, count,
      [keys = std::move(keys), buffer, ids = std::move(ids), placement = std::move(placement)](
          Store& own) { return own.put_blocks(key_views(keys), buffer, ids, placement); });
}

Store::Pending Store::get_blocks_async(std::vector<std::string> keys, const PagedBuffer& buffer,
                                       std::vector<BlockId> ids) {
  const std::size_t count = keys.size();
  return on_own_thread(*this, count,
                       [keys = std::move(keys), buffer, ids = std::move(ids)](Store& own) {
                         return own.get_blocks(key_views(keys), buffer, ids);
                       });
}

Store::Pending Store::write_blocks_async(std::vector<Draft> drafts, const PagedBuffer& buffer,
                                         std::vector<BlockId> ids, LayerRange layers) {
  const std::size_t count = drafts.size();
  return on_own_thread(
      *this, count, [drafts = std::move(drafts), buffer, ids = std::move(ids), layers](Store& own) {
        return own.write_blocks(drafts, buffer, ids, layers);
      });
}

Store::Pending Store::read_blocks_async(std::vector<Lease> leases, const PagedBuffer& buffer,
                                        std::vector<BlockId> ids, LayerRange layers) {
  const std::size_t count = leases.size();
  return on_own_thread(
      *this, count, [leases = std::move(leases), buffer, ids = std::move(ids), layers](Store& own) {
        return own.read_blocks(leases, buffer, ids, layers);
      });
}

}  // namespace npukit
