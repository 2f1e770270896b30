# The ONNX reader's messages, generated from our own list of the fields that it reads.
set(onnx_proto ${PROJECT_SOURCE_DIR}/src/import/onnx/messages.proto)
set(onnx_generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${onnx_generated})
add_custom_command(
  OUTPUT ${onnx_generated}/messages.pb-c.c ${onnx_generated}/messages.pb-c.h
  COMMAND ${PROTOC} --c_out=${onnx_generated} -I${PROJECT_SOURCE_DIR}/src/import/onnx ${onnx_proto}
  DEPENDS ${onnx_proto}
  VERBATIM)
target_sources(trijet PRIVATE ${onnx_generated}/messages.pb-c.c ${onnx_generated}/messages.pb-c.h)
target_include_directories(trijet SYSTEM PRIVATE ${onnx_generated})
