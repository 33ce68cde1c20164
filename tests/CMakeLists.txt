find_package(GTest REQUIRED)

# One program per layer, such as test_kernels.
foreach(layer core kernels ops autograd graph runtime formats nn)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources)
    add_executable(test_${layer} ${sources})
    target_include_directories(test_${layer} PRIVATE .)
    target_link_libraries(test_${layer} PRIVATE ebb_internal GTest::gmock GTest::gtest_main rapidcheck)
  endif()
endforeach()
