# canon::text, the tokenizer. The installed package includes this file too.
if(TARGET canon_text)
  return()
endif()
set(canon_text_needs "PCRE2 10.40 or later, utf8proc and nlohmann/json 3.11 or later")

# Debian's packages of these two libraries have no CMake files.
find_path(CANON_PCRE2_INCLUDE_DIR pcre2.h)
find_library(CANON_PCRE2_LIBRARY pcre2-8)
find_path(CANON_UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(CANON_UTF8PROC_LIBRARY utf8proc)
mark_as_advanced(CANON_PCRE2_INCLUDE_DIR CANON_PCRE2_LIBRARY CANON_UTF8PROC_INCLUDE_DIR CANON_UTF8PROC_LIBRARY)

set(canon_pcre2_version 0)
if(CANON_PCRE2_INCLUDE_DIR AND CANON_PCRE2_LIBRARY)
  file(STRINGS ${CANON_PCRE2_INCLUDE_DIR}/pcre2.h canon_pcre2_version REGEX "^#define PCRE2_M(AJ|IN)OR ")
  list(TRANSFORM canon_pcre2_version REPLACE "^.* " "")
  list(JOIN canon_pcre2_version . canon_pcre2_version)
endif()

if(canon_pcre2_version VERSION_LESS 10.40 OR NOT CANON_UTF8PROC_INCLUDE_DIR OR NOT CANON_UTF8PROC_LIBRARY
   OR NOT TARGET canon_io)
  if(NOT canon_FIND_QUIETLY)
    message(STATUS "No canon::text, which needs ${canon_text_needs}")
  endif()
  return()
endif()

set(canon_files added_tokens bpe decoder nfc pre_tokenizer regex splitter tokenizer unicode)
list(TRANSFORM canon_files REPLACE .+ "${CANON_KERNEL_SOURCES}/text/\\0.cpp")
canon_library(text ${canon_files})
canon_publish(text)
set_target_properties(canon_text PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(canon_text BEFORE PRIVATE ${CANON_ALWAYS_OPTIMIZED})
target_include_directories(canon_text SYSTEM PRIVATE ${CANON_PCRE2_INCLUDE_DIR} ${CANON_UTF8PROC_INCLUDE_DIR})
target_link_libraries(canon_text PUBLIC canon::canon PRIVATE canon::io ${CANON_PCRE2_LIBRARY} ${CANON_UTF8PROC_LIBRARY})
