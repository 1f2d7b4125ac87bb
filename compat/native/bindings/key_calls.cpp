#include <array>

#include "native/bindings/client.h"

namespace npukit::python {
namespace {

using namespace nb::literals;
using memcache::Call;

int is_exist(MemcacheCalls&, nb::handle key) {
  const ClientKey text(key);
  if (!client().is_open()) return kNotInitialised;
  if (is_bad_key(text)) return kBadArgument;
  const auto stored = client().exists(text);
  if (client().is_open()) count(client().quick(), Call::ExistKey, stored.value_or(false));
  return stored ? static_cast<int>(*stored) : code_of(stored.error());
}

nb::list batch_is_exist(MemcacheCalls&, nb::handle key_list) {
  const ClientKeys keys(key_list);
  if (!client().is_open()) return repeated(kNotInitialised, keys.size());
  const auto stored = client().call([&](Store& store) { return store.exists_batch(keys); });
  if (!stored) return repeated(code_of(stored.error()), keys.size());
  const std::array<nb::object, 3> answers = {nb::int_(0), nb::int_(1), nb::int_(kBadArgument)};
  bool all_found = true;
  nb::list codes = to_list(keys.views(), [&, at = stored->begin()](std::string_view key) mutable {
    const bool found = *at++;
    all_found = all_found && found;
    return nb::handle(answers[is_bad_key(key) ? 2 : static_cast<int>(found)]);
  });
  if (client().is_open()) count(client().quick(), Call::BatchExistKey, all_found);
  return codes;
}

int keyed_code(const Status& status) {
  if (store::is_miss(status)) return kKeyNotFound;
  return !status && status.error().code == ErrorCode::Unsupported ? kNoDisk : code_of(status);
}

std::vector<Status> remove_counted(Call call, std::span<const std::string_view> keys) {
  return client().call(
      [&](Store& store) { return counted(store, call, store.remove_batch(keys)); });
}

int remove(MemcacheCalls&, nb::handle key) {
  const ClientKey text(key);
  const std::string_view view = text;
  if (!client().is_open()) return kNotInitialised;
  return keyed_code(remove_counted(Call::Remove, {&view, 1}).front());
}

nb::list remove_batch(MemcacheCalls&, nb::handle key_list, int /*flags*/) {
  const ClientKeys keys(key_list);
  if (!client().is_open()) return repeated(kNotInitialised, keys.size());
  return to_list(remove_counted(Call::BatchRemove, keys), keyed_code);
}

int remove_all(MemcacheCalls&) {
  if (!client().is_open()) return kNotInitialised;
  return code_of(client().call([](Store& store) {
    return counted(store, Call::RemoveAll, std::vector{store.clear()}).front();
  }));
}

template <int kFrom, int kTo, auto kMove>
int move(MemcacheCalls&, nb::handle key_list, int from, int to, int /*flags*/) {
  const ClientKeys keys(key_list);
  if (!client().is_open()) return kNotInitialised;
  if (from != kFrom || to != kTo) return kBadArgument;
  for (const Status& status : client().call([&](Store& store) { return (store.*kMove)(keys); })) {
    if (!status) return keyed_code(status);
  }
  return kOk;
}

}  // namespace

void bind_key_calls(MemcacheClass& type) {
  type.def("is_exist", is_exist, "key"_a)
      .def("batch_is_exist", batch_is_exist, "keys"_a)
      .def("remove", remove, "key"_a)
      .def("remove_batch", remove_batch, "keys"_a, "flags"_a = 0)
      .def("remove_all", remove_all)
      .def("prefetch", move<kSsd, kDram, &Store::prefetch>, "keys"_a, "src_media"_a = kSsd,
           "dst_media"_a = kDram, "flags"_a = 0)
      .def("evict", move<kDram, kSsd, &Store::evict>, "keys"_a, "src_media"_a = kDram,
           "dst_media"_a = kSsd, "flags"_a = 0);
}

}  // namespace npukit::python
