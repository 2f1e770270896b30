cmake_minimum_required(VERSION 3.20)
project(read_digits LANGUAGES C CXX)

find_package(trijet 0.1 REQUIRED)

add_executable(read_digits main.cpp)
trijet_add_model(read_digits ../digits/digits.onnx NAME digits SHAPE pixels=1,64 THREADS 1)
