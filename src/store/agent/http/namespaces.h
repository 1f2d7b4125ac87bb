// A namespace in JSON, as both HTTP and the commands give it.
#pragma once

#include <array>
#include <nlohmann/json.hpp>

#include "npukit/namespace.h"

namespace npukit::store::http {

inline constexpr std::array kMissReasons = {KeyState::Evicted, KeyState::Expired, KeyState::Removed,
                                            KeyState::Unreachable, KeyState::Unknown};

nlohmann::ordered_json to_json(const NamespaceStats& space);

}  // namespace npukit::store::http
