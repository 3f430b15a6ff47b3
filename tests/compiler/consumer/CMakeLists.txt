# Somebody else's project. CANON_FROM says how it gets canon: package, subdirectory or git, the last two from CANON_SOURCE.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)
enable_testing()

if(CANON_FROM STREQUAL "package")
  find_package(canon 0.1 REQUIRED)
elseif(CANON_FROM STREQUAL "subdirectory")
  add_subdirectory(${CANON_SOURCE} canon)
else()
  include(FetchContent)
  FetchContent_Declare(canon GIT_REPOSITORY file://${CANON_SOURCE} GIT_TAG snapshot)
  FetchContent_MakeAvailable(canon)
endif()

add_library(plain OBJECT engine.cpp)
target_link_libraries(plain PRIVATE canon::canon)

# This has no link to canon, so its flags show what canon has added to the others'.
add_library(driver OBJECT main.cpp)
target_compile_features(driver PRIVATE cxx_std_20)

add_executable(block $<TARGET_OBJECTS:driver> $<TARGET_OBJECTS:plain>)
target_link_libraries(block PRIVATE canon::canon)

# The block is made in one file and run and freed in another, which is built for AVX2.
if(WITH_AVX)
  add_library(avx OBJECT engine.cpp)
  target_compile_options(avx PRIVATE -mavx2 -mfma)
  target_compile_definitions(avx PRIVATE ENGINE=avx_engine)
  target_link_libraries(avx PRIVATE canon::canon)
  add_executable(plain_first $<TARGET_OBJECTS:driver> $<TARGET_OBJECTS:plain> $<TARGET_OBJECTS:avx>)
  add_executable(avx_first $<TARGET_OBJECTS:driver> $<TARGET_OBJECTS:avx> $<TARGET_OBJECTS:plain>)
  target_link_libraries(plain_first PRIVATE canon::canon)
  target_link_libraries(avx_first PRIVATE canon::canon)
endif()
