// The library's own bindings and servers reach inside a Store through this. It is not public.
#pragma once

#include "npukit/store.h"

namespace npukit::store {

class Cache;

class Access {
 public:
  // The pointer is valid for as long as the Store, in this process.
  static Result<Cache*> cache(Store& store);
  // It is false for a store whose clear() empties every namespace.
  static bool names_namespace(const Store& store);
};

}  // namespace npukit::store
