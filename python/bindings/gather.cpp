#include "gather.h"

#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_map>

#include "device/runtime.h"
#include "device/scope_exit.h"
#include "module.h"
#include "store/core/call_position.h"
#include "store_handle.h"

namespace npukit::python {
namespace {

// Python may keep it beyond the call, in a traceback. The GIL guards it.
struct GatheredCall {
  nb::list transfer(std::size_t first, const nb::list& buffers, const std::vector<BlockId>& ids) {
    std::vector<std::string_view> some_keys;
    std::vector<Block> blocks;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      some_keys.push_back(keys.at(first + i));
      blocks.push_back({nb::cast<const BufferHandle&>(buffers[i]).buffer(), ids[i]});
    }
    const npukit::store::CallPosition position(first);
    const std::vector<Status> done =
        store.call([&](Store& open) { return copy(open, some_keys, blocks); });
    for (std::size_t i = 0; i < ids.size(); ++i) results[first + i] = done[i];
    return to_list(done, [](const Status& status) { return status.has_value(); });
  }

  StoreHandle store;
  CopyBlocks copy;
  std::vector<std::string> keys;
  std::vector<Status> results;
};

std::unique_ptr<StoreHandle> private_store(std::uint64_t size, int device,
                                           std::uint64_t max_objects) {
  const StoreOptions options{
      .size = size, .private_pool = true, .device = device, .max_objects = max_objects};
  return std::make_unique<StoreHandle>(
      std::make_shared<Store>(unwrap(without_gil([&] { return Store::open(options); }))));
}

}  // namespace

bool is_gathered(const HeldBuffers& buffers) {
  return std::ranges::any_of(buffers.objects(), [](nb::handle object) {
    return nb::len(nb::getattr(object, "_gathering", nb::tuple())) != 0;
  });
}

std::vector<Status> copy_gathered(std::shared_ptr<Store> store, KeyViews keys,
                                  const HeldBuffers& buffers, std::span<const Block> blocks,
                                  store::Direction direction, CopyBlocks copy) {
  const auto call = std::make_shared<GatheredCall>();
  call->store.share(std::move(store));
  const device::ScopeExit let_go([&] { call->store.share({}); });
  call->copy = std::move(copy);
  // The end of the batch goes first, so a put leaves out repeated keys, or the last would win.
  const bool is_put = direction == store::Direction::ToPool;
  std::unordered_map<std::string_view, std::size_t> firsts;
  std::vector<std::size_t> places;
  std::vector<Block> wanted;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::size_t next = wanted.size();
    places.push_back(is_put ? firsts.try_emplace(keys[i], next).first->second : next);
    if (places.back() != next) continue;
    call->keys.emplace_back(keys[i]);
    wanted.push_back(blocks[i]);
  }
  call->results.resize(wanted.size());
  const auto object_of = [&](const Block& block) {
    return *std::ranges::find(buffers.objects(), &block.buffer, [](nb::handle object) {
      return &nb::cast<const BufferHandle&>(object).buffer();
    });
  };
  const auto transfer = [call](std::size_t first, const nb::list& some_buffers,
                               const std::vector<BlockId>& ids) {
    return call->transfer(first, some_buffers, ids);
  };
  PythonFunction("npukit._gather", "copy")(
      is_put, to_list(wanted, object_of),
      to_list(wanted, [](const Block& block) { return block.id; }), nb::cpp_function(transfer));
  call->store.close();
  std::vector<Status> results;
  results.reserve(places.size());
  for (const std::size_t place : places) results.push_back(call->results[place]);
  return results;
}

void bind_gather(nb::module_& module) {
  module.def("private_store", private_store);
  module.def("exchange_capture_mode", [](std::uint32_t mode) {
    return unwrap(device::default_runtime())->exchange_capture_mode(mode);
  });
}

}  // namespace npukit::python
