npukit_library(device
  SOURCES
    buffer.cpp elf.cpp library.cpp own_threads.cpp process_guard.cpp runtime.cpp stream_context.cpp
    ascend/api.cpp ascend/context.cpp ascend/installation.cpp ascend/pci.cpp ascend/runtime.cpp
    cuda/api.cpp cuda/context.cpp cuda/runtime.cpp
    host/runtime.cpp
  PUBLIC npukit_base
  PRIVATE npukit_topology ${CMAKE_DL_LIBS})
