#include "profile/read/counters.h"

#include <string>
#include <utility>

namespace npukit::profile {

std::optional<Counter> counter_named(std::string_view name) {
  std::string key(name);
  std::erase(key, '_');
  if (key == "aicoretime") return Counter{Core::Cube, Pipe::Time};
  if (key == "aivtime") return Counter{Core::Vector, Pipe::Time};
  const Core core = key.starts_with("aiv") ? Core::Vector : Core::Cube;
  if (key.starts_with("aiv") || key.starts_with("aic")) key.erase(0, 3);
  if (key == "totaltime") return Counter{core, Pipe::Time};
  constexpr std::array kPipes{std::pair{"mac", Pipe::Mac},        std::pair{"vec", Pipe::Vec},
                              std::pair{"scalar", Pipe::Scalar},  std::pair{"mte1", Pipe::Mte1},
                              std::pair{"mte2", Pipe::Mte2},      std::pair{"mte3", Pipe::Mte3},
                              std::pair{"fixpipe", Pipe::Fixpipe}};
  for (const auto& [word, pipe] : kPipes) {
    for (const char* suffix : {"ratio", "exeratio", "ratioextra"}) {
      if (key == std::string(word) + suffix) return Counter{core, pipe};
    }
  }
  return std::nullopt;
}

}  // namespace npukit::profile
