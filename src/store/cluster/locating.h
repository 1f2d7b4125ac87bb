// Finding copies of keys outside the pool's memory: on its disk, and on other hosts.
#pragma once

#include <span>
#include <vector>

#include "store/cluster/links.h"
#include "store/tier/places.h"

namespace npukit::store {

struct Copy {
  std::uint32_t key;  // Its place in the look-up.
  Host* host;
  Listing listing;
};

// The copies of some keys, each key's best first.
class Whereabouts {
 public:
  enum class Wanted {
    Any,  // The directory is not asked about keys that the pool's own agent has.
    All,
    Listed,  // Those on suspect hosts too.
  };

  // A service that does not answer has no copies.
  Whereabouts(Links& links, Keys keys, Patience patience, Wanted wanted);

  [[nodiscard]] std::span<const Copy> of(std::size_t key) const {
    return std::span(copies_).subspan(starts_[key], starts_[key + 1] - starts_[key]);
  }
  // Whether the directory answered, if it was needed.
  [[nodiscard]] const Status& complete() const { return complete_; }

 private:
  void ask_agent(Keys keys, Deadline deadline);
  void ask_directory(Links& links, Keys keys, Patience patience, Wanted wanted, Deadline deadline);

  std::shared_ptr<const Surroundings> around_;
  Status complete_;
  std::vector<Copy> copies_;
  std::vector<std::uint32_t> starts_;
};

}  // namespace npukit::store
