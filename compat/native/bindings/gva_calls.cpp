#include "native/bindings/client.h"
#include "native/gva/gva_space.h"

namespace npukit::python {
namespace {

using namespace nb::literals;
using memcache::Call;
using memcache::GvaSpace;

// This flag of the copy calls means that another process holds the leases.
constexpr int kLeasedElsewhere = 1;

template <typename T>
auto for_each_key(const ClientKeys& keys) {
  return [&keys](const Failure& failure) { return std::vector<Result<T>>(keys.size(), failure); };
}

Status alone(const Failure& failure) { return failure; }

int gva_code(const Status& status) {
  if (status) return kOk;
  switch (status.error().code) {
    case ErrorCode::NotFound:
    case ErrorCode::SizeMismatch:
      return kKeyNotFound;
    case ErrorCode::Busy:
      return kWrongState;
    case ErrorCode::Timeout:
      return kLeaseExpired;
    default:
      return code_of(status);
  }
}

GvaSpace::Time time_from(std::uint64_t milliseconds) {
  constexpr GvaSpace::Time kMax = std::chrono::years{10};  // More could overflow.
  return GvaSpace::Time(std::min<std::uint64_t>(milliseconds, kMax.count()));
}

nb::list batch_alloc(MemcacheCalls&, nb::handle key_list, nb::handle size_list, int /*media*/,
                     std::uint64_t ttl_ms) {
  const ClientKeys keys(key_list);
  std::vector<std::uint64_t> sizes;
  for (const nb::handle size : snapshot(size_list, "sizes")) sizes.push_back(unsigned_from(size));
  if (!client().is_open() || sizes.size() != keys.size()) return repeated(0, keys.size());
  const auto allocate = [&](Store& store, GvaSpace& gvas) {
    return counted(store, Call::BatchAlloc, gvas.allocate(keys, sizes, time_from(ttl_ms)));
  };
  return to_list(with_gvas(allocate, for_each_key<memcache::Gva>(keys)),
                 [](const Result<memcache::Gva>& gva) {
                   if (!gva) report(gva.error());
                   return gva.value_or(0);
                 });
}

// Engines work addresses out in int64, so one that came of a failed allocation can be negative.
memcache::Gva address_from(nb::handle number) {
  const auto index = nb::steal(PyNumber_Index(number.ptr()));
  if (!index.is_valid()) throw nb::python_error();
  int overflow = 0;
  return std::max<std::int64_t>(PyLong_AsLongLongAndOverflow(index.ptr(), &overflow), 0);
}

template <typename Item, bool kLayered, typename Method>
int copy(Method method, const nb::tuple& addresses, const nb::tuple& pointers,
         const nb::tuple& sizes, Memory memory) {
  Values<Item> values;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const nb::handle pointer = PyTuple_GET_ITEM(pointers.ptr(), i);
    const nb::handle size = PyTuple_GET_ITEM(sizes.ptr(), i);
    if constexpr (kLayered) {
      if (!add_layers(values, pointer, size, memory)) return kError;
    } else {
      values.add_piece(unsigned_from(pointer), unsigned_from(size));
      values.end_value(memory);
    }
  }
  std::vector<memcache::GvaCopy<typename Values<Item>::AnyPiece>> copies;
  copies.reserve(addresses.size());
  for (const nb::handle address : addresses) {
    copies.push_back({address_from(address), values.pieces(copies.size())});
  }
  const Status copied =
      with_gvas([&](Store&, GvaSpace& gvas) { return (gvas.*method)(copies, memory); }, alone);
  // Misses are not logged, but a copy to or from an unknown address is.
  if (!copied) report({ErrorCode::InvalidArgument, copied.error().message});
  return gva_code(copied);
}

template <bool kLayered>
int batch_copy(MemcacheCalls&, nb::handle address_list, nb::handle pointer_list,
               nb::handle size_list, int direction, int flag) {
  const nb::tuple addresses = snapshot(address_list, "gva_ptrs");
  const nb::tuple pointers = snapshot(pointer_list, "buffer_ptrs");
  const nb::tuple sizes = snapshot(size_list, "sizes");
  if (!client().is_open()) return kNotInitialised;
  if (pointers.size() != addresses.size() || sizes.size() != addresses.size()) return kError;
  const bool on_host = direction == kHostToPool || direction == kPoolToHost;
  const Memory memory = on_host ? Memory::Host : Memory::Device;
  if (direction == kDeviceToPool || direction == kHostToPool) {
    return copy<PutItem, kLayered>(&GvaSpace::write, addresses, pointers, sizes, memory);
  }
  if (direction == kPoolToDevice || direction == kPoolToHost) {
    const auto read = (flag & kLeasedElsewhere) != 0 ? &GvaSpace::read_borrowed : &GvaSpace::read;
    return copy<GetItem, kLayered>(read, addresses, pointers, sizes, memory);
  }
  return kError;
}

nb::list codes_by_key(const ClientKeys& keys, const std::vector<Status>& statuses) {
  const nb::int_ ok(kOk);
  return to_list(keys.views(), [&, at = statuses.begin()](std::string_view key) mutable {
    const Status& status = *at++;
    return status ? ok : nb::int_(is_bad_key(key) ? kBadArgument : gva_code(status));
  });
}

nb::list batch_write_finish(MemcacheCalls&, nb::handle key_list, nb::handle result_list) {
  const ClientKeys keys(key_list);
  std::vector<bool> succeeded;
  for (const nb::handle code : snapshot(result_list, "res"))
    succeeded.push_back(nb::cast<std::int64_t>(code) == 0);
  if (!client().is_open()) return repeated(kNotInitialised, keys.size());
  if (succeeded.size() != keys.size()) return repeated(kError, keys.size());
  const auto finish = [&](Store& store, GvaSpace& gvas) {
    return counted(store, Call::BatchUpdateState, gvas.finish(keys, succeeded));
  };
  return codes_by_key(keys, with_gvas(finish, for_each_key<void>(keys)));
}

nb::list batch_add_lease(MemcacheCalls&, nb::handle key_list, std::uint64_t ttl_ms) {
  const ClientKeys keys(key_list);
  if (!client().is_open()) return repeated(kNotInitialised, keys.size());
  const auto lease = [&](Store& store, GvaSpace& gvas) {
    return counted(store, Call::BatchGet, gvas.lease(keys, time_from(ttl_ms)));
  };
  return codes_by_key(keys, with_gvas(lease, for_each_key<void>(keys)));
}

int batch_remove_lease(MemcacheCalls&, nb::handle key_list) {
  const ClientKeys keys(key_list);
  if (!client().is_open()) return kNotInitialised;
  return gva_code(with_gvas([&](Store&, GvaSpace& gvas) { return gvas.release(keys); }, alone));
}

}  // namespace

void bind_gva_calls(MemcacheClass& type) {
  const auto to_device = "direct"_a = kPoolToDevice;
  type.def("batch_alloc", batch_alloc, "keys"_a, "sizes"_a, "media"_a = kDram, "leaseTtlMs"_a = 0)
      .def("batch_copy", batch_copy<false>, "gva_ptrs"_a, "buffer_ptrs"_a, "sizes"_a, to_device,
           "flag"_a = 0)
      .def("batch_copy_layers", batch_copy<true>, "gva_ptrs"_a, "buffer_ptrs"_a, "sizes"_a,
           to_device, "flag"_a = 0)
      .def("batch_write_finish", batch_write_finish, "keys"_a, "res"_a)
      .def("batch_add_lease", batch_add_lease, "keys"_a, "leaseTtlMs"_a = 0)
      .def("batch_remove_lease", batch_remove_lease, "keys"_a);
}

}  // namespace npukit::python
