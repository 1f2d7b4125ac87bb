// The inside of a Store, for the library's own bindings and servers. It is no public interface.
#pragma once

#include "npukit/store.h"

namespace npukit::store {

class GvaSpace;
class Meter;
class Session;

// The pointers are valid for as long as the Store, in this process.
class Access {
 public:
  static Result<Session*> session(Store& store);
  static Result<GvaSpace*> gvas(Store& store);
  // Null if the store cannot be used.
  static const Meter* meter(Store& store);
};

}  // namespace npukit::store
