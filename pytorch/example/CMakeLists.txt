cmake_minimum_required(VERSION 3.21)
project(learn_taps LANGUAGES CXX)

find_package(Torch REQUIRED)  # Before canon, which makes canon::torch only if it sees LibTorch.
find_package(canon REQUIRED COMPONENTS torch)

add_executable(learn_taps learn_taps.cpp)
target_link_libraries(learn_taps PRIVATE canon::torch)
