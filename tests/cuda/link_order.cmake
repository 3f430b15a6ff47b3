# A .cpp and a .cu file each have a copy of the inline host code, and the link order chooses between them.
add_library(link_order OBJECT cuda/link_order.cpp)
target_compile_options(link_order PRIVATE ${CANON_FLAGS})
target_link_libraries(link_order PUBLIC canon::compiled canon::cuda_compiled)

add_executable(cpp_first $<TARGET_OBJECTS:link_order> $<TARGET_OBJECTS:nvcc_layers>)
add_executable(cu_first $<TARGET_OBJECTS:nvcc_layers> $<TARGET_OBJECTS:link_order>)
foreach(program cpp_first cu_first)
  target_link_libraries(${program} PRIVATE canon::compiled canon::cuda_compiled)
endforeach()
add_test(NAME "a .cpp and a .cu file give the same bits in either link order"
         COMMAND sh -c [[a=$("$0") && b=$("$1") && echo "$a" "$b" && test -n "$a" && test "$a" = "$b"]]
                 $<TARGET_FILE:cpp_first> $<TARGET_FILE:cu_first>)
