npukit_test(base
  SOURCES escape_test.cpp gzip_reader_test.cpp parsing_test.cpp process_test.cpp
          radix_sort_test.cpp support_test.cpp text_reader_test.cpp
  LIBRARIES npukit_base)
