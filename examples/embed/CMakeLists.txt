# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(keepfed_examples C CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(keepfed 0.1 REQUIRED)

add_executable(actor actor.c)
target_link_libraries(actor keepfed::shared)

add_executable(learner learner.cpp)
target_link_libraries(learner keepfed::keepfed)

add_executable(search search.cpp)
target_link_libraries(search keepfed::keepfed)

add_executable(othello othello.cpp)
target_link_libraries(othello keepfed::keepfed)
