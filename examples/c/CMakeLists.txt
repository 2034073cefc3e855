# cmake -S . -B build -DCMAKE_PREFIX_PATH=/where/the/archive/was/unpacked && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(chain C)

find_package(spillway 0.1 REQUIRED)

add_executable(chain chain.c)
target_link_libraries(chain PRIVATE spillway::spillway)
