#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "native/bindings/client.h"
#include "native/gva/gva_space.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

constexpr std::uint32_t kNoRank = UINT32_MAX;

class KeyInfo {
 public:
  // With a `key`, other hosts may have replicas that `facts` does not list.
  KeyInfo(memcache::KeyFacts facts, std::uint32_t own_rank, nb::handle key = {})
      : facts_(std::move(facts)), own_rank_(own_rank), key_(nb::borrow(key)) {}

  [[nodiscard]] std::uint64_t size() const { return facts_.size; }
  nb::list ranks() {
    return to_list(all_replicas(), [](const Replica& replica) { return replica.rank; });
  }
  nb::list media() {
    return to_list(all_replicas(), [](const Replica& replica) {
      return replica.tier == Tier::Disk ? kSsd : kDram;
    });
  }
  nb::list gvas() {
    return to_list(known_replicas(), [this](const Replica& replica) {
      return replica.tier == Tier::Disk ? 0 : facts_.gva;
    });
  }

  // Pickle and copy use these two.
  nb::tuple state() { return nb::make_tuple(facts_.size, facts_.gva, ranks(), media()); }
  static void restore(KeyInfo* self, const nb::tuple& state) {
    memcache::KeyFacts facts{nb::cast<std::uint64_t>(state[0]), nb::cast<memcache::Gva>(state[1])};
    const auto ranks = nb::cast<std::vector<std::uint32_t>>(state[2]);
    const auto media = nb::cast<std::vector<int>>(state[3]);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const Tier tier = media.at(i) == kSsd ? Tier::Disk : Tier::Memory;
      facts.replicas.push_back({ranks[i], tier, facts.size});
    }
    std::construct_at(self, std::move(facts), 0);
  }

 private:
  const std::vector<Replica>& known_replicas() {
    if (facts_.replicas.empty() && facts_.gva != 0) {
      facts_.replicas.push_back({own_rank_, Tier::Memory, facts_.size});
    }
    return facts_.replicas;
  }

  // A hit in the pool's memory waits for the directory only if its caller wants the list.
  const std::vector<Replica>& all_replicas() {
    known_replicas();
    const nb::object key = std::exchange(key_, {});
    if (!key.is_valid() || !client().is_open()) return facts_.replicas;
    const ClientKey text(key);
    const std::string_view view = text;
    const auto listed = client().call([&](Store& store) { return store.replicas({&view, 1}); });
    for (const Replica& replica : listed ? listed->front() : std::vector<Replica>()) {
      if (replica.rank != own_rank_ && replica.tier == Tier::Memory)
        facts_.replicas.push_back(replica);
    }
    return facts_.replicas;
  }

  memcache::KeyFacts facts_;
  std::uint32_t own_rank_;
  nb::object key_;
};

nb::list describe(memcache::Call call, const nb::tuple& key_tuple, int flag) {
  const ClientKeys keys(key_tuple);
  if (!client().is_open()) return {};
  std::uint32_t rank = 0;
  bool has_peers = false;
  using Facts = Result<std::vector<memcache::KeyFacts>>;
  const auto look_up = [&](Store& store, memcache::GvaSpace& gvas) -> Facts {
    NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
    rank = cache->pool.rank();
    has_peers = cache->cluster.has_peers();
    using OnDisk = memcache::GvaSpace::OnDisk;
    std::vector<memcache::KeyFacts> found =
        gvas.describe(keys, flag == 0 ? OnDisk::Show : OnDisk::Restore);
    count(store, call, std::ranges::none_of(found, [](const memcache::KeyFacts& fact) {
            return fact.gva == 0 && fact.replicas.empty();
          }));
    return found;
  };
  Facts facts = with_gvas(look_up, [](const Failure& failure) { return Facts(failure); });
  if (!facts) {
    report(facts.error());
    return {};
  }
  const nb::handle type = nb::type<KeyInfo>();
  return to_list(keys.views(), [&, i = std::size_t{0}](std::string_view) mutable {
    memcache::KeyFacts& fact = (*facts)[i];
    const bool may_have_more = has_peers && fact.gva != 0 && fact.replicas.empty();
    nb::object info = nb::inst_alloc(type);
    std::construct_at(nb::inst_ptr<KeyInfo>(info), std::move(fact), rank,
                      may_have_more ? PyTuple_GET_ITEM(key_tuple.ptr(), i) : nullptr);
    nb::inst_mark_ready(info);
    ++i;
    return info;
  });
}

nb::object get_key_info(MemcacheCalls&, nb::handle key, int flag) {
  const nb::list found = describe(memcache::Call::Query, nb::make_tuple(key), flag);
  return found.empty() ? nb::cast(KeyInfo({}, 0)) : nb::object(found[0]);
}

nb::list batch_get_key_info(MemcacheCalls&, nb::handle keys, int flag) {
  return describe(memcache::Call::BatchQuery, snapshot(keys, "keys"), flag);
}

std::uint32_t get_local_service_id(MemcacheCalls&) {
  if (!client().is_open()) return kNoRank;
  const auto cache = store::Access::cache(client().quick());
  return cache ? (*cache)->pool.rank() : kNoRank;
}

}  // namespace

void bind_key_info(nb::module_& module, MemcacheClass& type) {
  nb::class_<KeyInfo>(module, "KeyInfo",
                      "Where a key's replicas are. A miss has size 0 and empty lists.")
      .def(
          "__init__",
          [](KeyInfo* self, std::uint64_t size, std::optional<std::uint64_t> gva) {
            std::construct_at(self, memcache::KeyFacts{size, gva.value_or(0)}, 0);
          },
          "size"_a = 0, "gva"_a = nb::none())
      .def("size", &KeyInfo::size)
      .def("loc_list", &KeyInfo::ranks)
      .def("type_list", &KeyInfo::media)
      .def("gva_list", &KeyInfo::gvas)
      .def("__getstate__", &KeyInfo::state)
      .def("__setstate__", &KeyInfo::restore)
      .def("__repr__", [](KeyInfo& self) {
        return fmt::format("KeyInfo(size={}, loc={}, type={})", self.size(),
                           nb::repr(self.ranks()).c_str(), nb::repr(self.media()).c_str());
      });
  type.def("get_key_info", get_key_info, "key"_a, "flag"_a = 1)
      .def("batch_get_key_info", batch_get_key_info, "keys"_a, "flag"_a = 1)
      .def("get_local_service_id", get_local_service_id);
}

}  // namespace npukit::python
