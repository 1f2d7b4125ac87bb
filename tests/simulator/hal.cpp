// libascend_hal.so, which the simulated libdcmi.so needs and the dynamic linker cannot find.
extern "C" [[gnu::visibility("default")]] unsigned hal_device_count() { return 8; }
